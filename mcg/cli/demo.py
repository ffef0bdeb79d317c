from pathlib import Path

from mcg.runtime.console import notice


def run(out: Path = Path("runs/demo"), steps: int | None = None) -> None:
    """Generate aerial scenes, train a narrow model on them, score it and draw what it finds.

    Args:
        out: The folder for scenes, shards, the run and the pictures.
        steps: How long to train. 400 by default.
    """
    from mcg.demo import RECIPE, demo
    from mcg.eval.summary import class_table, metrics_table, print_tables

    recipe = RECIPE if steps is None else RECIPE.changed({"steps": steps})
    if evaluation := demo(out, recipe):
        tables = [metrics_table(evaluation.scores), class_table(evaluation.scores)]
        print_tables(f"On unseen scenes: {evaluation.caption}", tables)
        notice(f"Pictures: {out / 'detections' / 'pictures'}")
