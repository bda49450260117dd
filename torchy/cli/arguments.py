"""The command line's grammar, and its one-line errors."""

import argparse
import importlib.machinery
import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

_PROGRAM = "SCRIPT.py | -m MODULE | -c CODE"
_OPTIONS_WITH_VALUES = ("--report", "--repeats")


class UsageError(Exception):
    """The command cannot do what it was asked; the message is one line."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(" ".join(f"{message}; {self.format_usage()}".split()))


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        try:
            print(f"torchy {metadata.version('torchy')}")
        except metadata.PackageNotFoundError:
            print("torchy (a checkout that is not installed)")
        parser.exit()


def parse(words: Sequence[str]) -> argparse.Namespace:
    """Parse a command line. `program` holds the words that are meant for Python, untouched."""
    parser, commands = _make_parsers()
    own_words, program = _split_off_program(words)
    options, unknown = parser.parse_known_args(own_words)
    if unknown:
        commands.get(options.command, parser).error(f"unknown argument {unknown[0]!r}")
    if options.command is None:
        parser.error("a command is missing")
    if options.command == "run" and not program:
        commands["run"].error("a script or module is missing")
    if program and (problem := _find_problem(program)):
        commands[options.command].error(problem)
    options.program = program
    return options


def _make_parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(prog="torchy", description="Run PyTorch programs lazily, on fused kernels.")
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command")

    def add_command(name: str, usage: str, summary: str) -> _Parser:
        usage = f"torchy {name} {usage}"
        return commands.add_parser(name, usage=usage, help=summary, description=summary)

    run = add_command(
        "run",
        f"[--report FILE] [--verify] ({_PROGRAM}) [ARGS ...]",
        "run a program as python would, but lazily, and report its flushes",
    )
    run.add_argument(
        "--report", metavar="FILE", help="write the report there, as .json, .html or text"
    )
    run.add_argument(
        "--verify",
        action="store_true",
        help="check every compiled kernel against PyTorch's ops; exit with 1 if one differs",
    )

    bench = add_command(
        "bench",
        f"[--repeats N] [{_PROGRAM}] [ARGS ...]",
        "time a program, or a built-in demo, under eager PyTorch and under Torchy",
    )
    bench.add_argument(
        "--repeats", metavar="N", type=_count, default=5, help="runs of each, 5 by default"
    )

    report = add_command(
        "report",
        "FILE.json [LATER.json] [--output FILE]",
        "show a saved report, or what changed between two",
    )
    report.add_argument("files", metavar="FILE.json", nargs="+", type=Path)
    report.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="write there, as .json, .html or text"
    )

    cache = add_command("cache", "[show | clear]", "show or clear the compiled kernels on disk")
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    cache.add_argument("--clear", action="store_true", help="the same as `clear`")

    build = add_command("build", "[--force]", "build the extension now, instead of on first use")
    build.add_argument("--force", action="store_true", help="replace a build that is there")

    add_command("doctor", "", "check the installation, and print what a bug report needs")
    return parser, commands.choices


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _split_off_program(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """argparse would pick its own flags out of the program's arguments, so it never sees them."""
    position = len(words)
    if words and words[0] in ("run", "bench"):
        position = 1
        while position < len(words) and _is_own_flag(words[position]):
            position += 2 if words[position] in _OPTIONS_WITH_VALUES else 1
    return list(words[:position]), list(words[position:])


def _is_own_flag(word: str) -> bool:
    return word.startswith("-") and word != "--" and not word.startswith(("-m", "-c"))


def _find_problem(program: list[str]) -> str | None:
    first = program[0]
    if program in (["-m"], ["--"]):
        return f"a name is missing after {first}"
    if first.startswith("-c"):
        return "the code is missing after -c" if program == ["-c"] else None
    if first.startswith("-m"):
        module = first.removeprefix("-m") or program[1]
        return None if _module_exists(module) else f"there is no module {module!r}"
    script = program[1] if first == "--" else first
    return None if os.path.exists(script) else f"there is no script {script!r}"


def _module_exists(module: str) -> bool:
    # Looking further down would import, and so run, the user's package in this process.
    top = module.partition(".")[0]
    if not top:
        return False
    in_this_folder = importlib.machinery.PathFinder.find_spec(top, [os.getcwd()])
    return bool(in_this_folder or importlib.util.find_spec(top))
