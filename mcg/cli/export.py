from pathlib import Path

from mcg.runtime.console import notice


def run(weights: Path, /, out: Path, size: str | None = None) -> None:
    """Write a model as ONNX, from pixels to boxes, and check the file against the model.

    Args:
        weights: A run folder or a weights file.
        out: A new .onnx file.
        size: The input size, N or HxW, to which the file stretches images. By default the one the
            model was trained at.
    """
    from mcg.geometry.size import Size
    from mcg.infer.onnx.export import export
    from mcg.model.weights import Weights

    loaded = Weights.load(weights)
    difference = export(loaded.at(Size.parse(size or loaded.size)), out)
    notice(f"Wrote {out}. Its boxes differ from the model's by a median of {difference:.1g} px.")
