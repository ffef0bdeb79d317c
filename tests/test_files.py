"""Output that is never lost, and damage that is seen."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from mcg.errors import UserError
from mcg.files import atomic_file, atomic_folder, check_writable
from mcg.runtime.tensor_file import DamagedFile, TensorFormat


def test_an_existing_folder_is_filled_not_replaced(tmp_path, monkeypatch):
    (out := tmp_path / "out").mkdir()
    out.chmod(0o2750)
    (out / "lost+found").mkdir()
    before = out.stat()
    monkeypatch.chdir(out)
    with atomic_folder(Path()) as scratch:
        assert scratch.parent == out  # on a mount point, the only place that a rename can reach
        (scratch / "a.txt").write_text("a")
    assert (out.stat().st_ino, out.stat().st_mode) == (before.st_ino, before.st_mode)
    assert Path("a.txt").read_text() == "a" and not list(tmp_path.rglob("*.partial"))


def test_results_survive_a_folder_that_something_else_has_filled(tmp_path):
    with pytest.raises(UserError, match="The results are in"), atomic_folder(tmp_path) as scratch:
        (scratch / "a.txt").write_text("ours")
        (tmp_path / "a.txt").write_text("theirs")
    assert sorted(file.read_text() for file in tmp_path.rglob("a.txt")) == ["ours", "theirs"]


def test_a_place_that_cannot_be_written_is_refused_first(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="file/out: cannot be written"):
        check_writable(tmp_path / "file/out")
    with pytest.raises(UserError, match="file/out: cannot be written"):
        atomic_folder(tmp_path / "file/out").__enter__()


@pytest.mark.parametrize("nested", [False, True])
def test_a_full_disk_names_its_file(tmp_path, nested):
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    named = pytest.raises(UserError, match=rf"^{tmp_path}/out/a\.txt: cannot be written \(No space")
    with named, atomic_folder(tmp_path / "out") as scratch:
        if nested:
            with atomic_file(scratch / "a.txt"):
                raise full
        (scratch / "a.txt").touch()
        raise full
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_killed_command_leaves_no_scratch(tmp_path, number, existing):
    out = tmp_path / "out[1]"
    if existing:
        out.mkdir()
    code = (
        "import sys, time, pathlib, signal, mcg.files as f\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        "with f.atomic_folder(pathlib.Path(sys.argv[1])) as s, f.atomic_file(s / 'a'):\n"
        "    print(flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", code, out], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        with pytest.raises(UserError, match="another command is writing"):
            atomic_folder(out).__enter__()
        job.send_signal(number)
    assert job.returncode == -number
    if number == signal.SIGKILL:  # which only the next command can clean up after
        with atomic_folder(out):
            pass
    assert not list(tmp_path.rglob("*.partial"))


def test_a_zeroed_tail_is_seen_and_a_file_without_a_checksum_opens(tmp_path):
    kind, file = TensorFormat("weights", 1), tmp_path / "w.safetensors"
    tensors = {"a": torch.ones(999).bfloat16(), "count": torch.tensor(3), "none": torch.ones(0)}
    kind.write(file, tensors, {"x": 1})
    assert kind.read(file)[1] == {"kind": "weights", "format_version": 1, "x": 1}
    file.write_bytes(file.read_bytes()[:-512] + bytes(512))
    with pytest.raises(DamagedFile, match="checksum"):
        kind.read(file)
    save_file(tensors, file, {"mcg": '{"kind": "weights", "format_version": 1}'})
    torch.testing.assert_close(kind.read(file)[0], tensors)
