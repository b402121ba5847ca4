"""The engine that tests/plan/tiny_model.hpp describes, and inputs for it."""

from pathlib import Path

import numpy as np

ENGINE = Path(__file__).parents[1] / "plan/version1.engine"
RANGED_ENGINE = ENGINE.with_name("version3.engine")
CHOOSING_ENGINE = ENGINE.with_name("choices.engine")
X = np.arange(16, dtype=np.float32).reshape(2, 8) * 100
Y = np.arange(16, dtype=np.float32).reshape(2, 8) / 4


def expected(x, y):
    inner = x + np.arange(4, 20, dtype=np.float32).reshape(2, 8)
    return inner + y, inner + y + inner
