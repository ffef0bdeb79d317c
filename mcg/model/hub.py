"""Finds weights on disk or on the Hugging Face Hub. Imports no torch."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from mcg.errors import UserError
from mcg.runtime.console import notice

MODEL = "model.safetensors"  # in a folder from `mcg export --to`, and in transformers' checkpoints
CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"  # transformers' only
_FILE_TYPES = {".safetensors", ".onnx", ".json", ".pt", ".pth"}
_notice_once = cache(notice)


def locate(source: Path | str) -> Path:
    """The file or folder that `source` names. A Hub name, OWNER/NAME, is downloaded once."""
    if (path := Path(source).expanduser()).exists():
        return path
    if not _could_be_on_the_hub(path):
        raise UserError(f"{source}: no such file or folder.")

    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        folder = Path(hf_hub_download(str(path), MODEL)).parent
        for optional in (CONFIG, PROCESSOR):
            with suppress(EntryNotFoundError):
                hf_hub_download(str(path), optional)
    except (OSError, ValueError, EntryNotFoundError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"{source}: no such file or folder, and the Hugging Face Hub did not serve it: {reason}"
        ) from None
    _notice_once(f"Using {source} from the Hugging Face Hub.")
    return folder


def _could_be_on_the_hub(path: Path) -> bool:
    """A mistyped path must not be sent to the Hub, or answered with a stranger's weights."""
    named = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(path))
    local = path.parent.exists() or path.parent.name == "runs" or path.suffix in _FILE_TYPES
    return bool(named) and not local
