"""The `mcg` command. Each subcommand is the `run` function of the module with its name."""

import argparse
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar

from mcg import __version__
from mcg.errors import UserError

T = TypeVar("T")

arguments: ContextVar[list[str]] = ContextVar("arguments")  # for a command that starts itself again

COMMANDS = {
    "demo": "generate scenes, then pack, train, score and draw them",
    "download": "fetch and unpack VisDrone",
    "stats": "show what a data set holds and what is wrong with it",
    "pack": "write a data set as WebDataset shards",
    "train": "train a model, or resume a run",
    "eval": "score a model or any detector's results",
    "compare": "put several detectors in one table",
    "predict": "detect objects in images or a video",
    "export": "write a model as ONNX",
    "info": "count a model's parameters and FLOPs",
    "doctor": "check the fused ops on this machine",
}


def main(argv: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may not fit its encoding
    argv = sys.argv[1:] if argv is None else argv
    arguments.set(argv)
    parser = argparse.ArgumentParser(
        prog="mcg",
        usage="mcg COMMAND [options]",
        description="Train and run MCG-RTDETR, a small-object detector for drone imagery.",
        epilog="`mcg COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"mcg {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    # A parser quotes the arguments that it refuses, so it first gets them without any password.
    shown = [_without_secrets(argument) for argument in argv]
    command = parser.parse_args(shown[:1] or ["--help"]).command

    with plain_errors(f"mcg {command}"):
        run, program = import_module(f"mcg.cli.{command}").run, f"mcg {command}"
        if shown != argv:
            parse(wraps(run)(lambda *_, **__: None), prog=program, args=shown[1:])
        parse(run, prog=program, args=argv[1:])


def _without_secrets(argument: str) -> str:
    if ":/" not in argument:  # which spares help the import
        return argument
    from mcg.runtime.console import without_secrets

    return without_secrets(argument.replace(" ", "%20"))


@contextmanager
def plain_errors(program: str) -> Iterator[None]:
    """A user's mistake ends the process with one message and status 2."""
    try:
        yield
    except (UserError, OSError) as error:
        from mcg.runtime.console import printable

        print(printable(f"{program}: {error}"), file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def parse(target: Callable[..., T], **settings: Any) -> T:
    """Call `target` with the command line's values, under the flag rules of every command."""
    import tyro

    from mcg.train.distributed.voice import is_leader, keep_silent

    flags = tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone
    try:
        return tyro.cli(target, config=flags, console_outputs=is_leader(), **settings)
    except SystemExit as stop:
        if stop.code == 2 and not is_leader():  # ending now would cut the leader's message off
            keep_silent(stop)
        raise
