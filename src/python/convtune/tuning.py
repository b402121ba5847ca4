"""Tunes through the convtune command."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import locations
from .errors import Error, error_for
from .native import Problem


def _run(command: list[str]) -> None:
    # On a terminal the command draws its progress bar. Elsewhere, as in a notebook, its lines are passed on.
    errors = None if sys.stderr.isatty() else subprocess.PIPE
    said = ""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, text=True, errors="replace") as process:
        for line in process.stderr or ():
            print(line, end="", file=sys.stderr, flush=True)
            said += line
    if process.returncode != 0:
        reason = said.partition("error: ")[2].strip() or f"the command ended with code {process.returncode}"
        raise error_for(process.returncode, f"tuning failed: {reason}")


def search(layers: Sequence[tuple[str, Problem]], db: str, device: int, options: Sequence[str] = ()) -> None:
    """Tunes named problems in one run of `convtune search`, which skips what the database already holds."""
    with tempfile.TemporaryDirectory(prefix="convtune-") as folder:
        workload = Path(folder) / "layers.json"
        workload.write_text(json.dumps([{"name": name, "problem": problem} for name, problem in layers]))
        command = [locations.program(), "search", f"--workload={workload}", f"--db={db}", f"--device={device}"]
        # This process holds the GPU, but only waits.
        idle = [] if any(option.startswith("--idle-processes") for option in options) else ["--idle-processes=1"]
        try:
            _run([*command, *idle, *options])
        except OSError as error:
            raise Error(f"cannot run {command[0]}: {error.strerror}. Build it, or set CONVTUNE_PROGRAM.") from error
