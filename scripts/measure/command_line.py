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


def make_parser(name: str, about: str | None, rows: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"scripts/{name}", description=about)
    add = parser.add_argument
    add("--data", type=sample_folder, default=str(DEFAULT_FOLDER), help=f"holds {LAYOUT}")
    add("--only", nargs="+", choices=rows, default=rows, metavar="ROW", help=", ".join(rows))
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
