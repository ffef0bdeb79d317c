"""Runs the code blocks of a page of the docs, as a reader would."""

import re
import shlex
from contextlib import chdir
from pathlib import Path

from mcg.cli import main

DOCS = Path(__file__).parents[1] / "docs"
_BLOCK = re.compile(r"(<!-- not run.*?-->\s*)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run_guide(page, folder, swaps=None):
    """Run the `sh` and `python` blocks of docs/`page` in `folder`, and return Python's variables.

    `swaps` replaces text first, to shorten a run or to name a local server. `pip` lines, and blocks
    after a `<!-- not run: why -->` comment, are skipped.
    """
    text, variables = (DOCS / page).read_text(), {}
    for old, new in (swaps or {}).items():
        assert old in text, f"{page} no longer holds {old!r}"
        text = text.replace(old, new)
    blocks = [(kind, code) for skip, kind, code in _BLOCK.findall(text) if not skip]
    assert {"sh", "python"} & {kind for kind, _ in blocks}, f"{page} has nothing to run"
    with chdir(folder):
        for kind, code in blocks:
            if kind == "python":
                exec(compile(code, page, "exec"), variables)
            elif kind == "sh":
                for line in code.replace("\\\n", " ").splitlines():
                    program, *arguments = shlex.split(line, comments=True) or ["pip"]
                    if program != "pip":
                        assert program == "mcg", f"{page}: cannot run {line!r}"
                        main(arguments)
    return variables
