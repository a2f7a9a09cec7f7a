"""The options and the table that both measurements share."""

import argparse
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from measure.samples import DEFAULT_FOLDER, LAYOUT
from measure.server import Tessera


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def sample_folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder; it should hold {LAYOUT}")
    return Path(text)


def add_choices(
    parser: argparse.ArgumentParser, flag: str, metavar: str, choices: Collection[str]
) -> None:
    """Adds an option that picks some of `choices`, with commas between. The default is all."""

    def pick(text: str) -> list[str]:
        for name in text.split(","):
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return [name for name in choices if name in text.split(",")]

    about = f"any of {','.join(choices)} (all)"
    parser.add_argument(
        flag, type=pick, default=list(choices), metavar=f"{metavar},...", help=about
    )


def make_parser(name: str, about: str | None, rows: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"scripts/{name}", description=about)
    add = parser.add_argument
    add("--data", type=sample_folder, default=str(DEFAULT_FOLDER), help=f"holds {LAYOUT}")
    add_choices(parser, "--only", "ROW", rows)
    add("--limit", type=positive, help="use at most this many inputs per row")
    add("--device", default="cpu", help="Tessera's device (cpu)")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)), help="(all cores)")
    return parser


def tessera_of(options: argparse.Namespace) -> Tessera:
    return Tessera(Path(os.environ["TESSERA_BINARY"]), options.device, options.threads)


class Table:
    """Prints Markdown a row at a time, since rows are slow to come."""

    def __init__(self, widths: dict[str, int]) -> None:
        self.widths = [max(width, len(title)) for title, width in widths.items()]
        self.add(list(widths))
        self.add(["-" * width for width in self.widths])

    def add(self, cells: Sequence[object]) -> None:
        padded = (f"{cell!s:{width}}" for cell, width in zip(cells, self.widths, strict=True))
        print(f"| {' | '.join(padded)} |", flush=True)
