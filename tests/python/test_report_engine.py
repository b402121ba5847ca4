"""`convtune report model.engine`, as headless Chromium shows it."""

import json
import re
import shutil

import pytest
from onnx_nets import Net
from tiny_engine import ENGINE

ODD_NAME = '</script><img src=x onerror="window.planted=1">@SCRIPT@'


@pytest.fixture
def page(gpu, report):
    """Of an offline engine in which `sum` reads both `first` and `second`."""
    net = Net(gpu.folder)
    first = net.op("Relu", net.op("MatMul", net.input(64, 32), net.weights(32, 128)))
    second = net.op("Relu", net.op("MatMul", first, net.weights(128, 512)))
    model = net.op("Add", net.op("MatMul", second, net.weights(512, 128)), first)
    for node, name in zip(net.nodes, ["first", "a", ODD_NAME, "b", "sum", "c"], strict=True):
        node.name = name
    gpu.run("compile", net.save(model), "--offline", "--no-tune", "-o", "net.engine")
    return report("net.engine")


def test_the_graph_joins_each_step_to_its_readers(page):
    rows = page.rows("#graph")
    assert [row["step"] for row in rows[:4]] == ["input0", "first", ODD_NAME, "sum"]
    edges = [
        "input0 to first",
        f"first to {ODD_NAME}",
        "first to sum",
        f"{ODD_NAME} to sum",
        f"sum to {rows[4]['step']}",
    ]
    assert page.each("#graph path") == edges
    middle = "((box) => box.top + box.height / 2)(node.getBoundingClientRect())"
    assert page.each("#graph circle", middle) == pytest.approx(page.each("#graph tbody tr", middle), abs=1)
    lanes = page.each("#graph circle", "node.cx.baseVal.value")
    assert lanes[1] != lanes[2], "the line from `first` to `sum` must pass beside the step in between"
    assert page.evaluate("[document.images.length, 'planted' in window]") == [0, False]


def test_predictions_are_marked_and_stand_beside_the_floors(gpu, page):
    steps = page.rows("#graph")[1:4]
    assert all(re.fullmatch(r"[\d.]+ predicted", step["µs"]) for step in steps)
    floors = [f"{kernel['floor'] * 1e3:.2f}" for kernel in gpu.printed("inspect", "net.engine")["kernels"]]
    assert [step["floor µs"] for step in steps] == floors
    assert "The time of 3 steps is predicted, not measured" in page.text("#summary")
    totals = [float(row["µs in all"].split()[0]) for row in page.rows("#kernels")]
    assert totals == sorted(totals, reverse=True)


def test_memory_is_that_of_the_live_tensors(page):
    live = [float(re.search(r"([\d.]+) MB$", tip)[1]) for tip in page.each("#memory circle")]
    assert live == pytest.approx([4 * 64 * width / 1e6 for width in (128, 128 + 512, 128 + 512)], rel=1e-3)


def test_an_older_engine_shows_what_it_has(gpu, report):
    shutil.copy(ENGINE, gpu.folder / "old.engine")
    kernels = json.loads(gpu.run("inspect", "old.engine", "--json").stdout)["kernels"]
    page = report("old.engine")
    times = [row["µs"] for row in page.rows("#graph") if row["floor µs"]]
    assert times == ["" if each["latency"] is None else f"{each['latency'] * 1e3:.2f}" for each in kernels]
    assert "Compile the model again" in page.text("#memory")


def test_bad_input_writes_nothing(gpu):
    shutil.copy(ENGINE, gpu.folder / "a.engine")
    (gpu.folder / "cut.engine").write_bytes(ENGINE.read_bytes()[:-9])
    for flags in ["cut.engine", "absent.engine", "a.engine --layer=x", "a.engine -o a.engine"]:
        gpu.run("report", *flags.split(), code=2)
    assert (gpu.folder / "a.engine").read_bytes() == ENGINE.read_bytes()
    assert not (gpu.folder / "report.html").exists()
