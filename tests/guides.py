"""Runs the code blocks of a page of the docs, as a reader would."""

import re
import shlex
import sys
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

from mcg.cli import main

DOCS = Path(__file__).parents[1] / "docs"
_BLOCK = re.compile(r"(<!-- not run.*?-->\s*)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_FILE = re.compile(r"# (\w+\.(?:py|yaml))\n")


def run_guide(page, folder, swaps=None, sections=None):
    """Follow the code blocks of docs/`page` in `folder`, and return Python's variables.

    `sh` and `python` blocks run, a block that starts with `# FILE` is saved as that file, and a
    `diff` is applied. Blocks after a `<!-- not run: why -->` comment are skipped. `sections` picks
    some headings, and `swaps` replaces text, to shorten a run or to name a local server.
    """
    text, variables = (DOCS / page).read_text(), {}
    if sections:
        by_heading = dict(part.split("\n", 1) for part in text.split("\n## "))
        text = "\n".join(by_heading[heading] for heading in sections)
    for old, new in (swaps or {}).items():
        assert old in text, f"{page} no longer holds {old!r}"
        text = text.replace(old, new)
    blocks = [(kind, code) for skip, kind, code in _BLOCK.findall(text) if not skip]
    assert {"sh", "python", "diff"} & {kind for kind, _ in blocks}, f"{page} has nothing to run"
    with chdir(folder):
        for kind, code in blocks:
            if file := _FILE.match(code):
                Path(file[1]).write_text(code)
            elif kind == "python":
                exec(compile(code, page, "exec"), variables)
            elif kind == "diff":
                _apply(code)
            elif kind == "sh":
                for line in code.replace("\\\n", " ").splitlines():
                    _run(shlex.split(line, comments=True))
    return variables


def _run(words):
    match words:
        case ["mcg", *arguments]:
            main(arguments)
        case ["python", "-m", "mcg", *arguments]:
            with patch("sys.path", [str(Path.cwd()), *sys.path]):
                main(arguments)
        case _:
            assert not words, f"cannot run {words}"


def _apply(diff):
    header, *lines = diff.splitlines(keepends=True)
    file = Path(header.removeprefix("--- ").strip())
    old, new = ("".join(line[1:] for line in lines if line[0] != mark) for mark in "+-")
    text = file.read_text()
    assert text.count(old) == 1, f"{file} must hold this once: {old}"
    file.write_text(text.replace(old, new))
