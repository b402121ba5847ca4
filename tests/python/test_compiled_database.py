"""Every command on a database that `compile` filled: fused loops, attention, and products with a pitch or a formula."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from offline_user import User
from onnx_nets import Net


def write_model(folder):
    net = Net(folder)
    image = net.input(2, 32, 8, 8)
    first = net.op("Tanh", net.op("Conv", image, net.weights(32, 32, 1, 1)))
    second = net.op("Conv", first, net.weights(32, 32, 1, 1))
    joined = net.op("Concat", first, second, axis=1)
    mixed = net.op("Tanh", net.op("Conv", joined, net.weights(32, 64, 1, 1)))
    query, key, value = (net.input(2, 2, 64, 32) for _ in range(3))
    scores = net.op("MatMul", query, net.op("Transpose", key, perm=[0, 1, 3, 2]))
    net.save(net.op("GlobalMaxPool", mixed), net.op("MatMul", net.op("Softmax", scores), value))


def kind_of(problem):
    return next((field for field in ("pitch", "formula") if field in problem), problem["op"])


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("compiled"))
    write_model(user.folder)
    user.run("convtune compile net.onnx --dtype f16 --topk 1")
    return user


@pytest.fixture(scope="module")
def winners(user):
    winners = {kind_of(row["problem"]): row for row in user.printed("best")}
    assert set(winners) == {"map", "reduce", "attention", "pitch", "formula"}
    return winners


def problems_in(user, arguments):
    return sorted(json.dumps(row["problem"]) for row in user.printed(arguments))


def test_every_problem_survives_each_way_of_copying(user, winners):
    user.run("convtune export --format registry && convtune merge registry.json --db merged.sqlite")
    user.run("convtune best --json > best.json && convtune search --from nni.sqlite --db again.sqlite --topk 1")
    for copy in ("best --db registry.json", "best --db merged.sqlite", "best --db again.sqlite", "workload best.json"):
        assert problems_in(user, copy) == problems_in(user, "best")
    assert "flags cannot change" in user.run("convtune workload best.json --dtype bf16", code=2).stderr


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Its kernels are a chain, a short layer with constant weights, and a reduction."""
    user = User(tmp_path_factory.mktemp("small"))
    net = Net(user.folder)
    stem = net.op("Relu", net.op("Conv", net.input(1, 3, 32, 32), net.weights(16, 3, 3, 3), net.weights(16)))
    net.save(net.op("GlobalAveragePool", net.op("Conv", stem, net.weights(16, 16, 3, 3), strides=[2, 2])))
    user.run("convtune compile net.onnx --dtype f16 --topk 1 && convtune best --json > best.json")
    for row in user.printed("best"):
        kind = "short" if "constant_weights" in row["problem"] else row["problem"]["op"]
        (user.folder / f"{kind}.json").write_text(json.dumps(row))
    return user


def test_a_models_kernels_are_a_workload_that_gives_them_no_names(small):
    small.run("convtune workload best.json --json > listed.json")
    for file in ("best", "listed"):
        small.run(f"convtune search {file}.json --db {file}.sqlite --topk 1")
        assert problems_in(small, f"best --db {file}.sqlite") == problems_in(small, "best")
        assert not any(row["layers"] for row in small.printed(f"best --db {file}.sqlite"))


def test_an_exported_chain_states_its_formula_and_is_a_workload(small):
    assert "not plain. Export with --extended" in small.run("convtune export --workload chain.json", code=1).stderr
    small.run("convtune export --workload chain.json --extended")
    info = json.loads(small.read("info.json"))
    assert info["computes"] == "output = relu(conv(input, weights) + bias[0]), with f32 sums"
    assert problems_in(small, "workload info.json") == [json.dumps(info["problem"])]


@pytest.mark.parametrize(("kind", "overlaps"), [("chain", False), ("short", False), ("reduce", True)])
def test_an_exported_kernel_that_loads_its_weights_early_does_not_overlap_the_previous_one(small, kind, overlaps):
    info = json.loads(small.run(f"convtune export --workload {kind}.json --extended -o -").stdout)
    assert info["params"]["dependent_launch"] == 1
    assert (info["abi"], info["launches"][0]["dependent"]) == ("extended", overlaps)
    source = small.run(f"convtune export --workload {kind}.json --format cuda -o -").stdout
    assert ("ProgrammaticStreamSerialization" in source) == overlaps


def test_a_gpu_without_dependent_launch_starts_from_the_same_configurations(small):
    small.run("convtune search --from nni.sqlite --workload reduce.json --target a100 --db a100.sqlite --topk 1")
    (found,) = small.printed("best --db a100.sqlite")
    assert found["params"] == json.loads(small.read("reduce.json"))["params"] | {"dependent_launch": 0}


@pytest.mark.parametrize("command", ["best", "trials", "trials --csv", "report -o -"])
def test_listings_name_each_kind(user, command):
    printed = user.run(f"convtune {command}").stdout
    assert all(words in printed for words in ("attention f16", "reduce f", "map f", "pitch", "tanh(x)"))


def test_tensors_have_their_strides(user, winners):
    def tensors(kind):
        return json.loads(user.run(f"convtune export --extended --trial {winners[kind]['trial']} -o -").stdout)[
            "tensors"
        ]

    assert (tensors("pitch")[-1]["shape"], tensors("pitch")[-1]["strides"]) == ([2, 8, 8, 32], [4096, 512, 64, 1])
    assert not any("strides" in tensor for tensor in tensors("formula"))
    stored = winners["attention"]["problem"]
    assert [(tensor["name"], tensor["shape"], tensor["strides"]) for tensor in tensors("attention")] == [
        (name, [2, 2, 64, 32], [*stored[f"{name}_strides"], 1]) for name in ("query", "key", "value", "output")
    ]


def test_a_library_of_every_kind_compiles(user, winners):
    user.run("convtune export --format library --name net")
    header = " ".join(user.read("net/include/net.h").split())
    assert (
        "(const void* query, const void* key, const void* value, void* output, void* workspace, void* stream);"
        in header
    )
    assert "(const void* in0, void* out0, void* workspace, void* stream);" in header
    assert "with strides of 4096, 512, 64, 1 elements" in header
    include = Path(shutil.which("nvcc")).resolve().parents[1] / "include"
    user.run(f"c++ -std=c++17 -Wall -Wextra -Werror -fsyntax-only -isystem {include} net/src/dispatch.cpp")
    sources = {
        kind_of(each["problem"]): each["kernels"][0]["source"]
        for each in json.loads(user.read("net/library.json"))["functions"]
    }
    for kind in ("attention", "reduce"):  # the declarations of dispatch.cpp must fit their definitions
        user.compile_cuda(f"net/{sources[kind]}", "net/src/dispatch.cpp")


@pytest.mark.parametrize("name", ["profiler", "nnfusion"])
@pytest.mark.parametrize("kind", ["map", "attention", "pitch"])
def test_a_format_for_products_refuses_other_problems(user, winners, name, kind):
    refusal = user.run(f"convtune export --format {name} --trial {winners[kind]['trial']}", code=2).stderr
    assert f"--format {name} takes only convolutions and GEMMs" in refusal


def test_a_format_for_products_skips_them_in_a_whole_database(user, winners):
    everything = user.printed("best")
    assert len(user.printed("export --all --format cuda -o all")) == 2 * len(everything)
    for flags in ("--format profiler --all -o profilers", "--format nni"):
        assert user.run(f"convtune export {flags}").stderr.count("Left out ") == len(everything) - 1


@pytest.mark.parametrize("kind", ["map", "attention", "pitch"])
def test_run_and_batches_refuse_a_models_kernel(user, winners, kind):
    (user.folder / "one.json").write_text(json.dumps(winners[kind]))
    np.save(user.folder / "x.npy", np.ones(4))
    assert "`run` takes a dense" in user.run("convtune run --workload one.json --input x.npy", code=2).stderr
    refusal = user.run("convtune export --workload one.json --format cuda --batches 2", code=2).stderr
    assert "cannot take its batch at run time" in refusal


def test_hints_can_be_pasted(user, winners):
    (user.folder / "reduce.json").write_text(json.dumps(winners["reduce"]))
    user.run("cp nni.sqlite plain.sqlite")
    export = "convtune export --db plain.sqlite --workload reduce.json -o -"
    user.run(re.search(r"run: (.*) \(or", user.run(export, code=1).stderr)[1] + " --topk 1")
    assert json.loads(user.run(export).stdout)["abi"] == "plain"
    assert problems_in(user, "best --db plain.sqlite --plain") == [json.dumps(winners["reduce"]["problem"])]

    (user.folder / "new.json").write_text('{"op": "attention", "queries": 32, "head_size": 32}')
    best = "convtune best --db plain.sqlite --workload new.json --batch 3"
    user.run(re.search(r"First run: (.*)", user.run(best, code=2).stderr)[1] + " --topk 1")
    assert "3x1 heads" in user.run(best).stdout
