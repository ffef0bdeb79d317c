"""Versioned files of tensors with a JSON header. Being safetensors, they hold no code."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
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
        described["crc32"] = _checksum(plain)
        content = save(plain, {"mcg": json.dumps(described)})
        with atomic_file(path) as scratch:
            scratch.write_bytes(content)

    def read(self, path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Checks the file's kind, version, length and, from 0.3.0 on, its checksum."""
        try:
            with safe_open(path, "pt") as file:
                header = json.loads((file.metadata() or {}).get("mcg", "{}"))
                if header.get("kind") != self.kind:
                    raise UserError(f"{path}: not an mcg {self.kind} file.")
                check_version(path, self.kind, header.get("format_version"), self.version)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, ValueError, RecursionError) as error:
            raise DamagedFile(
                f"{path}: damaged, or not an mcg {self.kind} file ({error})."
            ) from None
        if "crc32" in header and header.pop("crc32") != _checksum(tensors):
            raise DamagedFile(f"{path}: damaged: its tensors do not have the stored checksum.")
        return tensors, header


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        if tensors[name].numel():
            checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return checksum
