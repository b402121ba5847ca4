"""Writes the files that scripts/check_wheel uses: a model, an engine with its data, and a driver that can run it."""

import shutil
import sys
from pathlib import Path

import numpy as np
from fake_gpu import HERE, build_driver
from onnx_nets import Net
from tiny_engine import ENGINE, X, Y, expected

from convtune import locations

folder = Path(sys.argv[1])
net = Net(folder)
net.save(net.op("Softmax", net.conv()))
shutil.copy(ENGINE, folder / "pair.engine")
for name, array in {"x": X, "y": Y, "expected": expected(X, Y)[0]}.items():
    np.save(folder / name, array)
build_driver(locations.program(), folder, HERE / "fake_adder.c")
