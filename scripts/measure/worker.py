"""Calls a function in a process of its own, under another environment's interpreter."""

import importlib
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

QUIET = {
    # OpenVINO, NNCF and ONNX Runtime would otherwise report their use.
    "CI": "true",
    "NNCF_CI": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    # Idle threads of these would spin on the cores that the peer is using.
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def run_or_explain(command: list[str]) -> str:
    """Gives the output, or shows the errors and raises ChildProcessError with their last line."""
    done = subprocess.run(command, env=os.environ | QUIET, capture_output=True, text=True)
    if done.returncode != 0:
        sys.stderr.write(done.stderr[-4000:])
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise ChildProcessError(f"status {done.returncode}, {last_line[:200]}")
    return done.stdout


def call_in(python: str, function: str, *arguments: object) -> Any:
    """`function` is a dotted name within this package. Arguments and result are pickled."""
    with tempfile.TemporaryDirectory() as folder:
        mailbox = Path(folder) / "call"
        mailbox.write_bytes(pickle.dumps(arguments))
        run_or_explain([python, "-m", __name__, function, str(mailbox)])
        return pickle.loads(mailbox.read_bytes())


def main(function: str, mailbox: Path) -> None:
    module, _, name = f"measure.{function}".rpartition(".")
    call = getattr(importlib.import_module(module), name)
    mailbox.write_bytes(pickle.dumps(call(*pickle.loads(mailbox.read_bytes()))))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
