"""A run's folder: who may write it, and what it was started with."""

import fcntl
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mcg.data.dataset import Dataset, open_dataset
from mcg.data.fingerprints import History
from mcg.data.shards.pack import pack
from mcg.errors import UserError
from mcg.files import OUTPUT_MARK, PARTIAL_SUFFIX, atomic_file, mark_output
from mcg.model.weights import BEST, LAST
from mcg.runtime.console import notice
from mcg.runtime.versions import check_version
from mcg.train.checkpoints import Checkpoints, load_checkpoint, start_anew
from mcg.train.history import HISTORY, inherited_history, read_differently, remember
from mcg.train.log import best_record
from mcg.train.recipe import LENGTHS, Recipe

RECORD, LOCK, SHARDS = "run.json", ".lock", "shards"
VERSION = 1


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints")

    @property
    def finished(self) -> bool:
        return bool(self._record().get("finished"))

    @property
    def begun_with(self) -> dict[str, Any] | None:
        """The recorded recipe, once the run has something to lose."""
        trained = any((self.path / name).exists() for name in (BEST, LAST))
        started = trained or self.finished or self.checkpoints.newest_first()
        return self._record()["recipe"] if started else None

    @property
    def is_old(self) -> bool:
        """Whether it began before 0.3.0, which read some labels differently."""
        return "reader" not in self._record()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. If nothing was trained or packed in it, it is left as it was found."""
        existed = self.path.exists()
        if existed and "recipe" not in self._record() and self._visible():
            raise UserError(f"{self.path}: holds other files. Name a new or empty folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / LOCK).open("a") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise UserError(f"{self.path}: another job is writing this run.") from None
            for folder in (self.path, self.checkpoints.folder):
                for left in folder.glob(f".*{PARTIAL_SUFFIX}"):  # by a job that was killed
                    shutil.rmtree(left) if left.is_dir() else left.unlink()
            try:
                yield
            finally:
                if self._visible() <= {RECORD}:
                    for name in (RECORD, OUTPUT_MARK, HISTORY):
                        (self.path / name).unlink(missing_ok=True)
                    (self.path / LOCK).unlink()
                    if not existed:
                        self.path.rmdir()

    def prepare(self, dataset: Dataset, recipe: Recipe) -> Path | None:
        """Check that the command continues this run. Returns the shards of data that had none."""
        before, shards = self._record(), self.path / SHARDS
        now = json.loads(json.dumps({"data": dataset.fingerprint, "recipe": asdict(recipe)}))
        started = self.begun_with is not None
        if started:
            if before["data"] != now["data"] and self._read_otherwise(dataset):
                now["data"] = before["data"]
            self._refuse_changes(before, now)
        else:
            packed_for = before.get("data"), before.get("train_side")
            alike = all(
                before.get("recipe", {}).get(k) == now["recipe"][k] for k in ("init", "bands")
            )
            if (packed_for != (now["data"], recipe.useful_side) or not alike) and shards.exists():
                self._drop_shards(dataset)
            before = {"format_version": VERSION, "reader": 2, "train_side": recipe.useful_side}
        if self.finished and not _longer(before["recipe"], now["recipe"]):
            return None
        if started and not self.checkpoints.newest_first():
            raise UserError(
                f"{self.checkpoints.folder}: holds no checkpoint, so this run cannot go on, and "
                f"starting again would overwrite its weights. {start_anew(self.path)}"
            )
        if started and not dataset.packed and "val" not in dataset.splits:
            self._held_out()
        if before.pop("finished", False):
            self._note_last_validation()
        mark_output(self.path)
        self._write(before | now | {"data_path": str(dataset.path)})
        history = History() if started else inherited_history(recipe.init)
        if not dataset.packed and not shards.exists():
            pack(dataset, shards, train_side=before.get("train_side"), history=history)
        if not started:
            remember(self.path, history)
        return None if dataset.packed else shards

    def _read_otherwise(self, dataset: Dataset) -> bool:
        """Whether 0.2.0 began this run on the same images. It skipped some fields of labels."""
        shards = self.path / SHARDS
        if not self.is_old or dataset.packed or not shards.exists():
            return False
        if differently := read_differently(open_dataset(shards), dataset):
            notice(f"The run goes on with the labels as it first read them, which are in {shards}.")
        return differently

    def _note_last_validation(self) -> None:
        """It came after the last checkpoint. A longer run must keep its scores and best weights."""
        checkpoint = self.checkpoints.newest_whole()
        assert checkpoint is not None
        state, progress = load_checkpoint(checkpoint)
        best = best_record(self.path)
        progress.validated_step = progress.step
        if best:
            progress.best_ap, progress.best_step = best["AP"], best["step"]
        self.checkpoints.save(state, progress)

    def _drop_shards(self, dataset: Dataset) -> None:
        """They were packed from other data or for another size, by a command that saved no step."""
        if not Path(dataset.path).resolve().is_relative_to((self.path / SHARDS).resolve()):
            shutil.rmtree(self.path / SHARDS)

    def _held_out(self) -> Path:
        if not (shards := self.path / SHARDS).exists():
            raise UserError(
                f"{shards}: is missing, and only it says which images were held out. Restore it "
                f"to go on. If it is lost: {start_anew(self.path)}"
            )
        return shards

    def finish(self) -> None:
        self._write(self._record() | {"finished": True})

    def _refuse_changes(self, before: dict[str, Any], now: dict[str, Any]) -> None:
        old, new = flat_settings(before["recipe"]), flat_settings(now["recipe"])
        # An unfinished run may be made longer or shorter, and a finished one longer.
        free = (*LENGTHS, "patience") if not self.finished or _longer(old, new) else ()
        old = {"backbone": None, "freeze": [], "architecture": {}} | old  # older runs lack these
        old = {"classes": [], "bands": None} | old
        fixed = [key for key in old if key not in free]
        changes = [f"{k} was {old[k]}, now {new.get(k)}" for k in fixed if old[k] != new.get(k)]
        if before["data"] != now["data"]:
            changes.insert(0, f"the data is not what {before['data_path']} held")
        if changes:
            raise UserError(
                f"{self.path}: holds a {'finished ' if self.finished else ''}run that differs from "
                f"this command: {'; '.join(changes)}. {start_anew(self.path)}"
            )

    def _visible(self) -> set[str]:
        names = {file.name for file in self.path.iterdir() if not file.name.startswith(".")}
        return names - {"lost+found"}  # which a fresh volume holds

    def _record(self) -> dict[str, Any]:
        path = self.path / RECORD
        try:
            record = {**json.loads(path.read_bytes())} if path.exists() else {}
        except (ValueError, TypeError, RecursionError) as error:
            raise UserError(
                f"{path}: damaged ({error}). Restore it or name another --out."
            ) from None
        if "format_version" in record:  # or it is another program's file
            check_version(path, "run", record["format_version"], VERSION)
        return record

    def _write(self, record: dict[str, Any]) -> None:
        with atomic_file(self.path / RECORD) as scratch:
            scratch.write_text(json.dumps(record, indent=2) + "\n")


def _longer(before: dict[str, Any], now: dict[str, Any]) -> bool:
    return any(before[unit] and now[unit] and now[unit] > before[unit] for unit in LENGTHS)


def flat_settings(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        # Entries may be added to these, so they are compared whole.
        whole = key in ("architecture", "weights") or not isinstance(value, dict)
        flat |= {prefix + key: value} if whole else flat_settings(value, f"{prefix}{key}.")
    return flat
