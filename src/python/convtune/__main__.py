"""The `convtune` command that pip installs, and `python -m convtune`."""

import os
import signal
import sys

from . import locations
from .errors import Error


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    # The program reads ONNX models with Python, and this is the one that has the user's packages.
    os.environ.setdefault("CONVTUNE_PYTHON", sys.executable)
    try:
        program = locations.program()
        os.execv(program, [program, *sys.argv[1:]])
    except Error as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: cannot run {program}: {error.strerror}. Install convtune again, or correct CONVTUNE_PROGRAM.")


if __name__ == "__main__":
    main()
