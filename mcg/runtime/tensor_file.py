"""Versioned files of tensors with a JSON header. Being safetensors, they hold no code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mcg.errors import UserError
from mcg.files import atomic_file
from mcg.runtime.versions import check_version


class DamagedFile(UserError):
    pass


@dataclass(frozen=True)
class TensorFormat:
    kind: str
    version: int

    def write(self, path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        described = {"kind": self.kind, "format_version": self.version, **header}
        content = save(plain, {"mcg": json.dumps(described)})
        try:
            with atomic_file(path) as scratch:
                scratch.write_bytes(content)
        except OSError as error:
            raise UserError(f"{path}: cannot be written ({error.strerror}).") from None

    def read(self, path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
        with self.opened(path) as (file, header):
            return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118

    @contextmanager
    def opened(self, path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Checks the file's kind, version and length, without reading its tensors."""
        try:
            with safe_open(path, "pt") as file:
                header = json.loads((file.metadata() or {}).get("mcg", "{}"))
                if header.get("kind") != self.kind:
                    raise UserError(f"{path}: not an mcg {self.kind} file.")
                check_version(path, self.kind, header.get("format_version"), self.version)
                yield file, header
        except SafetensorError as error:
            raise DamagedFile(
                f"{path}: damaged, or not an mcg {self.kind} file ({error})."
            ) from None
