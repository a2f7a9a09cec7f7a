"""Runs clang-tidy in parallel, skipping files whose inputs have not changed since they passed.

A pass leaves a stamp in the user's cache folder. Its name is a digest of the tool's version, the
checks, the flags and the source; it lists each header that was read, with a digest. Paths within
the checkout are kept relative to it, so that all clones share their stamps.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# -H lists the headers read. The compile commands are GCC's, with warnings that Clang lacks.
FLAGS = ["--quiet", "--extra-arg=-H", "--extra-arg=-Wno-unknown-warning-option"]
HEADER_LINE = re.compile(r"^\.+ (.+)\n", re.MULTILINE)


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else ""


class Tidy:
    """Checks sources, which are named relative to the working directory."""

    def __init__(self, program: str, build: Path) -> None:
        self.started = time.time()
        self.root = Path.cwd()
        self.build = build
        self.program = program
        version = subprocess.check_output([program, "--version"], text=True)
        self.version = re.findall(r"version \S+", version)
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.stamps = cache / "tessera" / "clang-tidy"
        self.stamps.mkdir(parents=True, exist_ok=True)
        self.commands: dict[Path, list[str]] = {}
        for entry in json.loads((build / "compile_commands.json").read_text()):
            command = entry["command"].replace(str(self.root), ".")
            self.commands.setdefault(self.portable(entry["file"]), []).append(command)

    def portable(self, name: str) -> Path:
        path = (self.build / name).resolve()
        return path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def stamp(self, source: Path) -> Path:
        checks = [digest(folder / ".clang-tidy") for folder in source.parents]
        key = json.dumps([self.version, FLAGS, checks, self.commands[source], digest(source)])
        return self.stamps / hashlib.sha256(key.encode()).hexdigest()

    def has_passed(self, source: Path) -> bool:
        stamp = self.stamp(source)
        return stamp.exists() and all(
            digest(Path(header)) == old for header, old in json.loads(stamp.read_text()).items()
        )

    def check(self, source: Path) -> bool:
        command = [self.program, "-p", str(self.build), *FLAGS, str(source)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout + HEADER_LINE.sub("", result.stderr), end="", flush=True)
            return False
        headers = {self.portable(name) for name in set(HEADER_LINE.findall(result.stderr))}
        # A file edited meanwhile may not be the one that was checked.
        if all(file.stat().st_mtime < self.started for file in {source, *headers}):
            with tempfile.NamedTemporaryFile("w", dir=self.stamps, delete=False) as stamp:
                json.dump({str(header): digest(header) for header in headers}, stamp)
            Path(stamp.name).replace(self.stamp(source))
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", required=True)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("files", type=Path, nargs="+", help="a header stands for its .cc file")
    args = parser.parse_args()
    if not (args.build / "compile_commands.json").exists():
        parser.error(f"{args.build} is not configured; run scripts/lint without arguments first")

    tidy = Tidy(args.clang_tidy, args.build)
    named = {file.with_suffix(".cc") if file.suffix == ".h" else file for file in args.files}
    sources = {file for file in named if file.suffix in (".cc", ".cu") and file.exists()}
    built = sources & tidy.commands.keys()
    for source in sorted(sources - built):
        print(f"clang-tidy: skipping {source}, which this configuration does not build")
    stale = sorted(source for source in built if not tidy.has_passed(source))
    print(f"clang-tidy: checking {len(stale)}; {len(built) - len(stale)} unchanged", flush=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        passed = list(pool.map(tidy.check, stale))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
