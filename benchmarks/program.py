"""Runs convtune and nvcc."""

import subprocess
from pathlib import Path

from convtune import locations


def run(*words: str | Path, timeout: float | None = 300) -> None:
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=timeout, check=False)
    if done.returncode:
        raise RuntimeError(f"{Path(words[0]).name} ended with code {done.returncode}: {done.stderr.strip()[-300:]}")


def convtune(*words: str | Path, timeout: float | None = 300) -> None:
    run(locations.program(), *words, timeout=timeout)
