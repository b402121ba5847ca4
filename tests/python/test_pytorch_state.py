"""State, hooks, new weights and saving: an optimized module follows its model, or refuses it."""

import copy
import itertools
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
from pytorch_case import BACKEND, DEVICE, Case, Net, assert_close, block, image, needs_gpu, optimize, reloaded
from torch import nn
from torch.nn.utils import parametrizations, prune

import convtune
from convtune.state import Watch

calls_so_far = 0

LOADER = """
import contextlib, cpu_kernels, torch
from convtune import engine_pool
torch.backends.cudnn.allow_tf32 = False
with contextlib.nullcontext() if torch.cuda.is_available() else cpu_kernels.installed():
    engine_pool.PartEngine.compiled = None
    module, x, y = torch.load("saved.pt", weights_only=False)
    assert torch.equal(module(x), y) and module.report.layers[0].in_convtune and not module.report.other_inputs
"""


def last_input(m, x):
    y, m.last = m.a(x if m.last is None else x + m.last), x
    return y


def first_input(m, x):
    if m.last is None:
        m.last = x
    return m.a(x - m.last)


def counter(m, x):
    m.count += 1
    return m.a(x) * m.count


def global_counter(m, x):
    global calls_so_far
    calls_so_far += 1
    return m.a(x) * calls_so_far


def nested_attribute(m, x):
    m.box.items["last"] = x
    return m.a(x)


def with_closure():
    history = []
    return lambda m, x: history.append(x) or m.a(x) * len(history)


def cached_grid(m, x):
    if m.grid is None or m.grid.shape[0] != x.shape[3]:
        m.grid = torch.arange(x.shape[3], device=x.device) * 0.5
    return m.a(x) + m.grid


def noisy(m, x):
    return m.a(x) + torch.randn(6, device=DEVICE), m.anchors * 2


class State(Case):
    def test_state_is_refused_by_name(self):
        models = [
            ("changes last", Net(last_input, last=None)),
            ("changes last", Net(first_input, last=None)),
            ("changes count", Net(counter, count=0)),
            ("changes count", Net(counter, count=torch.zeros((), device=DEVICE))),
            ("changes .*calls_so_far", Net(global_counter)),
            ("changes box.items.last", Net(nested_attribute, box=SimpleNamespace(items={}))),
            ("changes .*history", Net(with_closure())),
            ("changes frames", Net(lambda m, x: m.frames.append(x) or m.a(x), frames=[])),
            ("changes steps", Net(lambda m, x: m.a(x) * next(m.steps), steps=itertools.count())),
            ("changes anchors", Net(lambda m, x: m.a(x) + m.anchors.add_(1).sum())),
            ("changes anchors", Net(lambda m, x: m.a(x) + m.anchors.data.add_(1).sum())),
            ("changes source", Net(lambda m, x: m.a(x) * m.source.random(), source=random.Random(1))),
            ("from Python or NumPy", Net(lambda m, x: m.a(x) * random.random())),
            ("seeds", Net(lambda m, x: (torch.manual_seed(3), m.a(x) + torch.rand_like(x))[1])),
        ]
        for cause, model in models:
            with self.subTest(cause), self.assertRaisesRegex(convtune.BadInput, cause):
                optimize(model, image())

    def test_a_cache_is_not_state(self):
        model, x = Net(cached_grid, grid=None), image()
        module = optimize(model, x)
        assert_close(module(x[..., :4]), model(x[..., :4]))
        assert_close(module(x), model(x))

    def test_optimizing_draws_no_random_numbers(self):
        model, x = Net(noisy), image()
        torch.manual_seed(5)
        expected = model(x)
        torch.manual_seed(5)
        assert_close(optimize(model, x)(x), expected)

    def test_hooks_are_refused_before_they_run(self):
        for register in (nn.Module.register_forward_hook, nn.Module.register_forward_pre_hook):
            model, seen = Net(block), []
            register(model.norm, lambda *given, seen=seen: seen.append(given))
            with self.assertRaisesRegex(convtune.BadInput, "submodule norm has a forward hook"):
                optimize(model, image())
            self.assertEqual(seen, [])

    def test_a_hook_added_later_is_called(self):
        model, x, seen = Net(block), image(), []
        module = optimize(model, x)
        with module.original.a.register_forward_hook(lambda _module, _inputs, y: seen.append(y)):
            with self.runs_in_pytorch("a has a forward hook"):
                module(x)
            assert_close(seen, [model.a(x)])
        assert_close(module(x), model(x))

    def test_computed_weights_get_kernels_and_follow_their_parameters(self):
        methods = [nn.utils.weight_norm, nn.utils.spectral_norm, parametrizations.weight_norm]
        methods += [parametrizations.spectral_norm, lambda layer: prune.l1_unstructured(layer, "weight", 0.5)]
        for method in methods:
            with self.subTest(method.__name__):
                old, new, x = Net(block), Net(block), image()
                with torch.enable_grad():
                    for model in (old, new):
                        method(model.a), model.train()(x), model.eval()
                module = optimize(old, x)
                assert_close(module(x), old(x))
                module.load_state_dict(new.state_dict())
                assert_close(module(x), new(x))
                self.assertEqual([layer.in_convtune for layer in module.report.layers], [True, True])


CHANGES = {
    "load": lambda m, new: m.load_state_dict(new.state_dict()),
    "assign": lambda m, new: m.load_state_dict(copy.deepcopy(new.state_dict()), assign=True),
    "load a part": lambda m, new: m.norm.load_state_dict(new.norm.state_dict()),
    "in place": lambda m, _: m.a.weight.mul_(2),
    "a buffer": lambda m, _: m.norm.running_var.add_(1),
    "through data": lambda m, _: m.a.weight.data.mul_(2),
    "a buffer through data": lambda m, _: m.norm.running_mean.data.add_(1),
    "new data": lambda m, new: setattr(m.a.weight, "data", new.a.weight.clone()),
    "new parameter": lambda m, new: setattr(m.a, "weight", nn.Parameter(new.a.weight * 3)),
    "new submodule": lambda m, _: setattr(m, "norm", nn.Identity()),
    "attribute": lambda m, _: setattr(m.norm, "eps", 0.5),
    "there and back": lambda m, _: m.bfloat16().float(),
    "in inference mode": torch.inference_mode()(lambda m, _: setattr(m.norm, "running_var", m.norm.running_var * 2)),
}


class Watching(Case):
    def test_sees_every_store_even_once_python_has_specialised_it(self):
        class Settings:
            def __init__(self):
                self.gain = 0

        def set_gain(settings, gain):
            settings.gain = gain

        model = nn.Linear(2, 2)
        model.settings = Settings()
        for gain in range(1, 200):
            watch = Watch(model, ())
            set_gain(Settings(), gain)
            model.eval().train()
            self.assertFalse(watch.changed())
            set_gain(model.settings, gain)
            self.assertTrue(watch.changed())


class Weights(Case):
    def test_changes_to_the_original_take_effect(self):
        model, x = Net(block), image()
        for name, change in CHANGES.items():
            with self.subTest(name):
                module, changed, new = optimize(model, x), copy.deepcopy(model), Net(block)
                change(module.original, new), change(changed, new)
                self.assertFalse(torch.equal(changed(x), model(x)))
                assert_close(module(x), changed(x))

    def test_loads_the_models_keys_or_its_own_and_gives_the_same_bits_again(self):
        old, new, x = Net(block), Net(block), image()
        module = optimize(old, x)
        first, own = module(x), copy.deepcopy(module.state_dict())
        nn.Sequential(module).load_state_dict(nn.Sequential(new).state_dict())
        assert_close(module(x), new(x))
        module.load_state_dict(own)
        self.assertTrue(torch.equal(module(x), first))
        with self.assertRaisesRegex(RuntimeError, "Missing key"):
            module.load_state_dict(new.a.state_dict())

    def test_assigned_weights_are_never_overwritten(self):
        module, first, second = optimize(Net(block), image()), Net(block), Net(block)
        before = copy.deepcopy(first.state_dict())
        for model in (first, second):
            module.load_state_dict(model.state_dict(), assign=True)
        assert_close(first.state_dict(), before)

    def test_another_type_runs_in_pytorch(self):
        model, x = Net(block), image()
        module = optimize(model, x).double()
        with self.runs_in_pytorch("unlike the example"):
            assert_close(module(x.double()), model.double()(x.double()))
        assert_close(module.float()(x), model.float()(x))

    def test_a_compiled_module_never_uses_old_weights(self):
        new, x = Net(block), image()
        module = optimize(Net(block), x)
        compiled = torch.compile(module, fullgraph=True, backend=BACKEND)
        compiled(x)
        module.load_state_dict(new.state_dict())
        assert_close(compiled(x), new(x))
        module.original.a.weight.mul_(2), new.a.weight.mul_(2)
        with self.assertRaisesRegex(convtune.Error, r"refresh\(\)"):
            compiled(x)
        module.refresh()
        assert_close(compiled(x), new(x))
        assert_close(compiled(x[:1]), new(x[:1]))

    @needs_gpu
    def test_a_cuda_graph_gets_loaded_weights(self):
        new, x = Net(block), image()
        module = optimize(Net(block), x)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = module(x)
        module.load_state_dict(new.state_dict())
        graph.replay()
        assert_close(y, new(x))

    @needs_gpu
    def test_moves_to_the_cpu_and_back(self):
        model, x = Net(block), image()
        module = optimize(model, x).cpu()
        with self.runs_in_pytorch("needs a GPU"):
            assert_close(module(x.cpu()), model(x).cpu())
        assert_close(module.cuda()(x), model(x))

    def test_parameters_that_ask_for_a_gradient_get_it(self):
        model, x = Net(block), image()
        module = optimize(model, x)
        with torch.enable_grad():
            self.assertFalse(module(x).requires_grad)
            module.requires_grad_(True)
            with self.runs_in_pytorch("a gradient is needed"):
                module(x).sum().backward()
            torch.compile(module, fullgraph=True, backend=BACKEND)(x).sum().backward()
            (2 * model(x)).sum().backward()
        assert_close([each.grad for each in module.parameters()], [each.grad for each in model.parameters()])
        for each in (module, model):
            torch.optim.SGD(each.parameters(), 0.001).step()
        assert_close(module(x), model(x))


class Saving(Case):
    def test_a_saved_or_copied_module_is_like_a_new_one(self):
        model, new, x = Net(noisy), Net(noisy), image()
        module = optimize(model, x)
        for duplicate in (reloaded, copy.deepcopy, torch.inference_mode()(reloaded)):
            other = duplicate(module)
            other(x)[1].zero_()
            other.load_state_dict(new.state_dict())
            for ours, theirs in ((other, new), (module, model)):
                assert_close(*((torch.manual_seed(7), each(x))[1] for each in (ours, theirs)))

    def test_modules_saved_by_earlier_versions_run_and_take_weights(self):
        # Each holds a module for Conv2d, BatchNorm2d, ReLU, MaxPool2d, Flatten and Linear, and what that computed.
        for name in ("module-0.1.0.pt", "module-traced-again.pt"):
            saved = torch.load(Path(__file__).parent / "data" / name, DEVICE, weights_only=False)
            module, x = saved["module"], saved["input"]
            state = copy.deepcopy(saved["state"])
            assert_close(module(x), saved["output"])
            self.assertEqual([layer.in_convtune for layer in module.report.layers], [True] * 3)
            module.original[0].weight.mul_(2)
            assert_close(module(x), module.original(x))
            module.load_state_dict(state)
            assert_close(module(x), saved["output"])

    def test_loads_in_another_process_and_folder_without_compiling(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        layers = [nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.Upsample(scale_factor=2, mode="bilinear"), nn.PReLU()]
        old, new = (nn.Sequential(*copy.deepcopy(layers)).to(DEVICE).eval() for _ in range(2))
        module, x = optimize(old, image()), image()
        for parameter in new.parameters():
            parameter.normal_()
        module.load_state_dict(new.state_dict())
        torch.save([module, x, module(x)], folder / "saved.pt")
        self.assertNotIn(old[0].weight.cpu().numpy()[0, 0].tobytes(), (folder / "saved.pt").read_bytes())
        paths = os.pathsep.join([str(Path(convtune.__file__).parents[1]), str(Path(__file__).parent)])
        subprocess.run([sys.executable, "-c", LOADER], cwd=folder, env=os.environ | {"PYTHONPATH": paths}, check=True)
