"""The measurements of docs/performance.md. See `python3 -m benchmarks --help`."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# Last, so that an installed convtune, or one on PYTHONPATH, is preferred to the checkout's.
sys.path.append(str(ROOT / "src/python"))
