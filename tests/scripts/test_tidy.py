"""A stamp must never hide a file that would now fail."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CLANG_TIDY = shutil.which("clang-tidy-22") or shutil.which(ROOT / "build/venv/clang/bin/clang-tidy")
CHECKS = "{Checks: '-*,modernize-use-nullptr', WarningsAsErrors: '*', HeaderFilterRegex: '.*'}"

pytestmark = pytest.mark.skipif(not CLANG_TIDY, reason="scripts/lint installs clang-tidy")


def tidy(folder, header="int* Get();", flags="", checks=CHECKS):
    folder.mkdir(exist_ok=True)
    command = {"directory": str(folder), "file": "a.cc", "command": f"c++ {flags} -I{folder} a.cc"}
    files = {
        "a.cc": '#include "a.h"\n#ifdef OLD\nint* old = 0;\n#endif\nint Answer() { return 42; }\n',
        "a.h": header,
        ".clang-tidy": checks,
        "compile_commands.json": json.dumps([command]),
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    arguments = ["--clang-tidy", CLANG_TIDY, "--build", folder, "a.cc"]
    return subprocess.run(
        [sys.executable, ROOT / "scripts/tidy.py", *arguments],
        cwd=folder,
        env=os.environ | {"XDG_CACHE_HOME": str(folder.parent)},
        capture_output=True,
        text=True,
    )


def test_a_pass_is_remembered_across_checkouts(tmp_path):
    assert "checking 1; 0 unchanged" in tidy(tmp_path / "first").stdout
    assert "checking 0; 1 unchanged" in tidy(tmp_path / "second").stdout


@pytest.mark.parametrize(
    "change",
    [
        {"header": "inline int* Get() { return 0; }"},
        {"flags": "-DOLD"},
        {"checks": CHECKS.replace("modernize-use-nullptr", "readability-magic-numbers")},
    ],
)
def test_a_changed_input_is_checked_until_it_passes(tmp_path, change):
    assert tidy(tmp_path / "project").returncode == 0
    for _ in range(2):
        result = tidy(tmp_path / "project", **change)
        assert result.returncode == 1
        assert "warnings-as-errors" in result.stdout
