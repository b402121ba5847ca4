"""--batches on an ONNX model, some of whose layers have several rows for each input."""

import json

import pytest
from onnx_nets import Net

TOKENS = 5
MODEL = ["--workload=net.onnx", "--batches=2,8"]


@pytest.fixture
def tokens_then_pooled(gpu):
    net = Net(gpu.folder)
    tokens = net.op("MatMul", net.input(1, TOKENS, 16, declared=["batch", TOKENS, 16]), net.weights(16, 8))
    net.save(net.op("Gemm", net.op("Flatten", tokens), net.weights(TOKENS * 8, 8)))


@pytest.mark.usefixtures("tokens_then_pooled")
def test_buckets_follow_the_rows_of_each_layer(gpu):
    winners = gpu.printed("search", *MODEL, "--family=mma", "--trials=1", "--jobs=2")
    assert [winner["problem"]["m"] for winner in winners] == [2 * TOKENS, 8 * TOKENS, 2, 8]

    files = gpu.printed("export", *MODEL, "--extended", "--all", "-o", "out")
    exports = [json.loads((gpu.folder / file).read_text()) for file in files]
    assert [[bucket["batch"] for bucket in info["buckets"]] for info in exports] == [[2 * TOKENS, 8 * TOKENS], [2, 8]]

    gpu.run("export", *MODEL, "--format=library", "-o", "library")
    nodes = json.loads((gpu.folder / "library/library.json").read_text())["nodes"]
    assert [node["function"] for node in nodes] == ["kernels_MatMul0", "kernels_Gemm2"]


@pytest.mark.usefixtures("tokens_then_pooled")
def test_submit_refuses_what_its_shards_would_get_wrong(gpu):
    assert "MatMul0" in gpu.run("submit", *MODEL, "--shards=2", "--dry-run", code=2).stderr
