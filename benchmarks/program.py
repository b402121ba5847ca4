"""Runs convtune and nvcc."""

import json
import subprocess
from pathlib import Path
from typing import Any

from convtune import locations


def run(*words: str | Path, timeout: float | None = 300) -> str:
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=timeout, check=False)
    if done.returncode:
        raise RuntimeError(f"{Path(words[0]).name} ended with code {done.returncode}: {done.stderr.strip()[-300:]}")
    return done.stdout


def convtune(*words: str | Path, timeout: float | None = 300) -> None:
    run(locations.program(), *words, timeout=timeout)


def printed(*words: str | Path) -> Any:  # noqa: ANN401
    """What a convtune command prints with --json."""
    return json.loads(run(locations.program(), *words, "--json"))
