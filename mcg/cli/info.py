from dataclasses import asdict, replace
from json import dumps

from mcg.errors import UserError
from mcg.geometry.size import Size
from mcg.model.config import variant


def run(model: str = "mcg", size: str = "640", classes: int = 10, json: bool = False) -> None:
    """Count a model's parameters and FLOPs, both exactly and as the paper does.

    Args:
        model: mcg, mcg-nano, r18, r34, r50, or an ablation such as dualconv-cgd-p2.
        size: The input size, N or HxW.
        classes: The number of classes.
        json: Print one JSON object.
    """
    if classes < 1:
        raise UserError(f"--classes {classes}: give 1 or more.")
    config, input_size = replace(variant(model), classes=classes), Size.parse(size)

    from mcg.model.counts import count

    counts = count(config, input_size)
    if json:
        print(dumps({"model": model, "size": str(input_size), **asdict(counts)}))
        return
    print(f"{model} at {input_size}, {classes} classes")
    for how, params, gflops in (
        ("as trained", counts.params, counts.gflops),
        ("as the paper counts", counts.paper_params, counts.paper_gflops),
    ):
        print(f"  {how:20} {params:>11,} parameters {gflops:8.2f} GFLOPs")
