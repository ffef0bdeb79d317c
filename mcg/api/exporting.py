"""Writing a model for other programs and other people."""

from pathlib import Path
from typing import Literal

from mcg.files import atomic_folder
from mcg.geometry.size import Size
from mcg.model.hub import MODEL, locate
from mcg.model.weights import Weights
from mcg.runtime.choices import check_choice
from mcg.runtime.console import notice
from mcg.train.model_card import Credits, model_card


def export(
    weights: Path | str,
    out: Path | str,
    *,
    size: str | int | None = None,
    target: Literal["qgis"] | None = None,
    metres_per_pixel: float | None = None,
) -> Path:
    """Write a model as ONNX and check the file against it, as `mcg export --out` does.

    Args:
        weights: A run folder, weights file, transformers RT-DETR or Hub name.
        out: A new .onnx file.
        size: The network's input size, N or HxW. By default the one it was trained at.
        target: "qgis" for the fixed-shape file that Deepness and GeoDeep load.
        metres_per_pixel: The training images' resolution, for QGIS. Raster weights store it.
    """
    from mcg.infer.onnx.export import export as export_end_to_end
    from mcg.infer.onnx.qgis import export_for_qgis

    check_choice("--for", target, Literal["qgis"])
    loaded, file = Weights.load(weights), Path(out).expanduser()
    sized = loaded.at(Size.parse(size or loaded.size))
    if target == "qgis":
        difference = export_for_qgis(sized, file, metres_per_pixel or loaded.metres_per_pixel)
    else:
        difference = export_end_to_end(sized, file)
    notice(f"Wrote {out}. Its boxes differ from the model's by a median of {difference:.1g} px.")
    return file


def export_folder(
    weights: Path | str,
    folder: Path | str,
    *,
    license: str | None = None,
    data_name: str | None = None,
    data_license: str | None = None,
) -> Path:
    """Write weights and a model card, ready for the Hugging Face Hub, as `mcg export --to` does.

    Args:
        weights: A run folder, weights file, transformers RT-DETR or Hub name.
        folder: A new folder, for model.safetensors and README.md.
        license: The weights' licence, as the Hub names it, such as apache-2.0 or cc-by-nc-4.0.
        data_name: What the card calls the training data.
        data_license: The training data's licence.
    """
    source, out = locate(weights), Path(folder).expanduser()
    with atomic_folder(out) as scratch:
        loaded = Weights.load(source)
        loaded.save(scratch / MODEL)
        credits = Credits(license, data_name, data_license)
        card = model_card(loaded, source, out.resolve().name, credits)
        (scratch / "README.md").write_text(card, encoding="utf-8")
    notice(
        f"Wrote {folder}. Read its README.md, then `hf upload OWNER/NAME {folder}` publishes it."
    )
    return out
