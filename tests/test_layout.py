"""Imports point down the list in docs/contributing.md, and help needs no torch."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import mcg
from mcg.cli import COMMANDS

LAYERS = ["cli", "demo", "doctor", "train", "infer", "eval", "loss", "data", "model", "ops"]


def layer(module):
    part = [*module.split("."), ""][1]
    return LAYERS.index(part) if part in LAYERS else len(LAYERS)


def test_imports_point_one_way():
    root, upward = Path(mcg.__file__).parent, []
    for file in set(root.rglob("*.py")) - {root / "__init__.py", root / "__main__.py"}:
        own = ".".join(file.relative_to(root.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "mcg":
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                upward += [(own, name) for name in names if layer(name) < layer(own)]
    assert not upward


@pytest.mark.parametrize("arguments", [["--version"], *([name, "--help"] for name in COMMANDS)])
def test_help_does_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "mcg", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"mcg {arguments[0].replace('--version', mcg.__version__)}" in done.stdout
    assert "mcg.errors" in done.stderr and "torch" not in done.stderr
