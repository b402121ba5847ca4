"""Tunes and compiles through the convtune command."""

import codecs
import contextlib
import fcntl
import json
import os
import re
import subprocess
import sys
import tempfile
import termios
from collections.abc import Sequence
from pathlib import Path

from . import locations
from .errors import Error, error_for
from .native import Problem

_ACTIVITIES = {"search": "tuning", "compile": "compiling"}
_ERROR = re.compile(r"(?:^|[\r\n]|\x1b\[K)(?:\x1b\[\d+m)?error: (?:\x1b\[0m)?")


def _channel() -> tuple[int, int]:
    """For the command's messages. It draws its progress bar if it finds a terminal there, so it gets one if we have."""
    if not sys.stderr.isatty():
        return os.pipe()
    ours, theirs = os.openpty()
    with contextlib.suppress(OSError):
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, fcntl.ioctl(sys.stderr, termios.TIOCGWINSZ, bytes(8)))
    return ours, theirs


def _pass_on(channel: int) -> str:
    """Prints the messages up to the error, and returns that."""
    decoder, error = codecs.getincrementaldecoder("utf-8")("replace"), None
    with contextlib.suppress(OSError):  # which is how a terminal ends
        while chunk := os.read(channel, 1 << 16):
            if error is not None:
                error += decoder.decode(chunk)
                continue
            notices, *rest = _ERROR.split(decoder.decode(chunk), maxsplit=1)
            print(notices, end="\n" if rest and notices.strip() else "", file=sys.stderr, flush=True)
            error = rest[0] if rest else None
    return (error or "").replace("\r", "").strip()


def run(arguments: Sequence[str], device: int, options: Sequence[str]) -> str:
    """Returns what the command printed."""
    # This process holds the GPU, but only waits.
    idle = [] if any(option.startswith("--idle-processes") for option in options) else ["--idle-processes=1"]
    command = [locations.program(), *arguments, f"--device={device}", *idle, *options]
    ours, theirs = _channel()
    with tempfile.TemporaryFile("w+", errors="replace") as printed, os.fdopen(ours, "rb") as channel:
        try:
            process = subprocess.Popen(command, stdout=printed, stderr=theirs)
        except OSError as error:
            raise Error(f"cannot run {command[0]}: {error.strerror}. Build it, or set CONVTUNE_PROGRAM.") from error
        finally:
            os.close(theirs)
        with process:
            reason = _pass_on(channel.fileno())
        if process.returncode != 0:
            reason = reason or f"the command ended with code {process.returncode}"
            raise error_for(process.returncode, f"{_ACTIVITIES[arguments[0]]} failed: {reason}")
        printed.seek(0)
        return printed.read()


def search(layers: Sequence[tuple[str, Problem]], db: str, device: int, options: Sequence[str] = ()) -> None:
    """Tunes named problems in one run of `convtune search`, which skips what the database already holds."""
    with tempfile.TemporaryDirectory(prefix="convtune-") as folder:
        workload = Path(folder) / "layers.json"
        workload.write_text(json.dumps([{"name": name, "problem": problem} for name, problem in layers]))
        run(["search", f"--workload={workload}", f"--db={db}"], device, options)
