"""A model card for the Hugging Face Hub. It names no path or address of the training machine."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from huggingface_hub import ModelCardData

from mcg.data.download import TERMS
from mcg.data.formats.visdrone import CLASSES as VISDRONE
from mcg.eval.summary import percent
from mcg.model.rtdetr import describe
from mcg.model.weights import BEST, LAST, Weights, find_weights
from mcg.train.log import best_record, read_log

METRICS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "precision", "recall")


class Credits(NamedTuple):
    license: str | None = None
    data_name: str | None = None
    data_license: str | None = None


def model_card(weights: Weights, source: Path, name: str, credits: Credits) -> str:
    """`source` is where `weights` came from. If that is a run, its log gives the scores."""
    metadata = ModelCardData(
        license=credits.license,
        library_name="mcg-rtdetr",
        pipeline_tag="object-detection",
        tags=["rt-detr", "small-objects", "aerial-imagery"],
    )
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("mcg.train"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    pages.filters |= {"text": _text, "percent": lambda v: "-" if v is None else percent(v)}
    scores = _scores(find_weights(source))
    return pages.get_template("model_card.md").render(
        metadata=metadata.to_yaml(),
        name=name,
        weights=weights,
        model=describe(weights.model),
        credits=credits,
        scores=scores,
        metrics=[metric for metric in METRICS if metric in scores],
        visdrone_terms=TERMS if weights.class_names == VISDRONE.names else None,
    )


def _scores(file: Path) -> dict[str, Any]:
    if file.name == BEST:
        return best_record(file.parent)
    validations = [record for record in read_log(file.parent) if "AP" in record]
    return validations[-1] if file.name == LAST and validations else {}


def _text(text: object) -> str:
    """Users' words stay words in Markdown."""
    return re.sub(r"[\\`*_\[\]<>|&#!~$]", r"\\\g<0>", " ".join(str(text).split()))
