from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

from mcg.errors import UserError


def run(
    weights: Path,
    /,
    out: Path | None = None,
    size: str | None = None,
    target: Annotated[Literal["qgis"] | None, arg(name="for")] = None,
    metres_per_pixel: float | None = None,
    to: Path | None = None,
    license: str | None = None,
    data_name: str | None = None,
    data_license: str | None = None,
) -> None:
    """Write a model as ONNX with --out, or as a folder for the Hugging Face Hub with --to.

    Args:
        weights: A run folder, weights file, transformers RT-DETR or Hub name.
        out: A new .onnx file, which goes from pixels to boxes and is checked against the model.
        size: The network's input size, N or HxW. By default the one it was trained at.
        target: Write the fixed-shape file that QGIS's Deepness and GeoDeep load.
        metres_per_pixel: The training images' resolution, for QGIS. Raster weights store it.
        to: A new folder for the weights and a model card.
        license: The weights' licence for the card, as the Hub names it, such as apache-2.0.
        data_name: What the card calls the training data.
        data_license: The training data's licence, for the card.
    """
    if (out is None) == (to is None):
        raise UserError("give either --out FILE.onnx or --to FOLDER.")
    if to and (size or target or metres_per_pixel):
        raise UserError("--size, --for and --metres-per-pixel go with --out.")
    if out and (license or data_name or data_license):
        raise UserError("--license, --data-name and --data-license go with --to.")

    from mcg.api.exporting import export, export_folder

    if out:
        export(weights, out, size=size, target=target, metres_per_pixel=metres_per_pixel)
    elif to:
        export_folder(weights, to, license=license, data_name=data_name, data_license=data_license)
