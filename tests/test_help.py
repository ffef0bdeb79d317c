"""Help starts fast because it needs no torch."""

import subprocess
import sys

import pytest

import mcg
from mcg.cli import COMMANDS


@pytest.mark.parametrize("arguments", [["--version"], *([name, "--help"] for name in COMMANDS)])
def test_help_does_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "mcg", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"mcg {arguments[0].replace('--version', mcg.__version__)}" in done.stdout
    assert "mcg.errors" in done.stderr and "torch" not in done.stderr
