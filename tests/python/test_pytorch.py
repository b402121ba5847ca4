"""conv2d and optimize: with stand-in kernels everywhere, and with real ones where there is a GPU."""

import copy
import io
import tempfile
import unittest
import warnings
from pathlib import Path
from unittest import mock

import cpu_kernels
import torch
from torch import nn
from torch.nn import functional

import convtune
from convtune import gpu
from convtune.errors import error_for


def randomised(model):
    """Without the defaults, under which batch norm and layer scale do next to nothing."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith(("running_var", "layer_scale")) or (name.endswith("weight") and tensor.dim() == 1):
                tensor.uniform_(0.5, 1.5)
            elif name.endswith(("running_mean", "bias")):
                tensor.normal_(0, 0.2)
    return model.eval()


class Model(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleDict(layers)

    def forward(self, *inputs):
        return self.function(self.layers, *inputs)


def residual_block(m, x):
    x = functional.max_pool2d(m.stem(x).relu_(), 3, 2, 1)
    y = m.norm(m.conv(x))
    y += x
    return m.head(functional.adaptive_avg_pool2d(functional.relu6(y, inplace=True), 1).view(x.shape[0], -1))


def small_network():
    layers = {"stem": nn.Conv2d(3, 16, 3, padding=1), "conv": nn.Conv2d(16, 16, 3, padding=1, bias=False)}
    return randomised(Model(residual_block, **layers, norm=nn.BatchNorm2d(16), head=nn.Linear(16, 10)))


def layers_in_engines(module):
    return [layer.name for layer in module.report.layers if layer.in_convtune]


def is_one_engine(module):
    return [part.refusal for part in module.report.parts] == [None] and not module.report.operators


class Cases:
    def setUp(self):
        torch.manual_seed(0)
        self.enterContext(torch.no_grad())
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("ignore", convtune.GuessWarning)

    def random(self, *shape):
        return torch.randn(shape).to(self.device, self.dtype)

    def assert_close(self, found, expected):
        torch.testing.assert_close(found, expected, atol=self.tolerance, rtol=self.tolerance)

    def optimized(self, model, *inputs):
        model.to(self.device, self.dtype)
        module = convtune.optimize(model, inputs, db=None, tune=False, verbose=False)
        self.assert_close(*(each(*(tensor.clone() for tensor in inputs)) for each in (module, model)))
        return module

    def test_conv2d_keeps_the_layout_and_fuses_its_epilogue(self):
        x, w, bias, residual = self.random(2, 8, 9, 7), self.random(16, 4, 3, 2) / 4, self.random(16), None
        for layout in (torch.contiguous_format, torch.channels_last):
            plain = functional.conv2d(x, w, bias, (2, 1), 1, 1, 2)
            residual = self.random(*plain.shape)
            found = convtune.conv2d(
                x.to(memory_format=layout), w, bias, (2, 1), 1, 1, 2, residual=residual, activation="silu", db=None
            )
            self.assert_close(found, functional.silu(plain + residual))
            self.assertTrue(found.is_contiguous(memory_format=layout))

    def test_conv2d_warns_of_a_guess_and_refuses_wrong_tensors(self):
        x, w = self.random(1 + 8 * 36)[1:].view(1, 8, 6, 6), self.random(8, 8, 3, 3) / 8  # x is misaligned
        with self.assertWarnsRegex(convtune.GuessWarning, "untuned"):
            self.assert_close(convtune.conv2d(x, w, padding="same", db=None), functional.conv2d(x, w, padding=1))
        with self.assertRaisesRegex(convtune.BadInput, "the weight is .*float64"):
            convtune.conv2d(x, w.double(), padding="same", db=None)
        with self.assertRaisesRegex(convtune.BadInput, r"x \[N, C, H, W\]"):
            convtune.conv2d(x, w[:, :3], db=None)

    def test_fuses_a_residual_network_and_leaves_the_model_alone(self):
        model, x = small_network().to(self.device, self.dtype).train(), self.random(2, 3, 12, 12)
        before = copy.deepcopy(model.state_dict())
        module = convtune.optimize(model, x, db=None, tune=False, verbose=False)
        self.assertTrue(model.training)
        torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0, check_stride=True)
        layers = ["layers.stem", "max_pool2d", "layers.conv", "adaptive_avg_pool2d", "layers.head"]
        self.assertEqual((layers_in_engines(module), is_one_engine(module)), (layers, True))
        for given in (x, x.to(memory_format=torch.channels_last)):
            self.assert_close(module.train().to(self.dtype)(given), model.eval()(x))
        self.assert_close(module(x[:1]), model(x[:1]))
        self.assertIn("For [1, 3, 12, 12], convtune runs 5 of 5 layers", module.report.summary())

    def test_works_compiled_and_after_saving(self):
        x, w = self.random(2, 3, 12, 12), self.random(8, 3, 3, 3) / 4
        module = self.optimized(small_network(), x)

        def both(x):
            return module(x), convtune.conv2d(x, w, padding=1, activation="relu", db=None).sin()

        self.assert_close(torch.compile(both, fullgraph=True, backend=self.backend)(x), both(x))
        torch.save(module, saved := io.BytesIO())
        self.assert_close(torch.load(io.BytesIO(saved.getvalue()), weights_only=False)(x), module(x))

    def test_pools_of_awkward_sizes(self):
        def pools(_, x, y):
            maxima = functional.max_pool2d(x, (3, 2), 2, (1, 0), ceil_mode=True), functional.max_pool2d(y, 5, 1, 2)
            return {"maxima": maxima, "means": [x.mean((-1, -2)), y.mean((2, 3), keepdim=True)]}

        module = self.optimized(Model(pools), self.random(3, 5, 10, 7) - 2, self.random(2, 136, 6, 9))
        self.assertTrue(is_one_engine(module))


class OnCpu(Cases, unittest.TestCase):
    device, dtype, tolerance, backend = "cpu", torch.float32, 2e-4, "aot_eager"

    def setUp(self):
        super().setUp()
        self.enterContext(cpu_kernels.installed())

    def test_other_ranks_and_transposed_layers(self):
        def layers(m, x):
            y = functional.leaky_relu(m.up(x) * 0.5 + 1, 0.2)
            return y, functional.gelu(m.line(y.flatten(2)), approximate="tanh"), m.cube(y[:, None]).view(2, -1)

        up, line = nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), nn.Conv1d(6, 4, 3, dilation=2, padding="same")
        module = self.optimized(Model(layers, up=up, line=line, cube=nn.Conv3d(1, 2, 2)), self.random(2, 4, 5, 5))
        self.assertTrue(is_one_engine(module))
        self.assertTrue(module(self.random(2, 4, 5, 5))[0].is_contiguous())

    def test_fuses_nothing_that_would_change_the_result(self):
        def traps(m, x):
            shared = m.a(x)
            before = m.norm(m.b(shared))
            shared[:, :2].mul_(3)  # after one reader, and through a view
            after_residual = (m.c(shared) + before) * 2
            along_width = m.a(x) * m.line.bias
            broadcast = m.b(x) + x[:1]
            return after_residual, along_width, broadcast, m.norm(m.line(x)), functional.conv2d(x, x), x.add_(1)

        convolutions = {name: nn.Conv2d(4, 4, 1) for name in "abc"}
        model = randomised(Model(traps, **convolutions, norm=nn.BatchNorm2d(4), line=nn.Linear(4, 4)))
        module = self.optimized(model, self.random(2, 4, 4, 4))
        self.assertEqual(module.report.other_operations, {"mul_": 1, "add_": 1})
        self.assertEqual(len(module.report.parts), 2)

    def test_a_model_that_cannot_be_traced_is_explained(self):
        with self.assertRaisesRegex(convtune.Error, "cannot trace.*\n.*submodules"):
            self.optimized(Model(lambda _, x: x if x.sum() > 0 else -x), self.random(2))

    def test_pytorch_runs_what_engines_lack_between_as_few_as_can_be(self):
        def wiring(m, x):
            first, second = m.a(x).sort(1).values, m.b(x).cumprod(2)
            return (m.c(first + second).sort(0).values * 2).double() + torch.arange(4, dtype=torch.float64)

        module = self.optimized(Model(wiring, **{name: nn.Conv2d(4, 4, 1) for name in "abc"}), self.random(2, 4, 4, 4))
        self.assertEqual([part.operators for part in module.report.parts], [2, 2])
        self.assertEqual(module.report.other_operations, {"sort": 2, "cumprod": 1, "mul": 1, "to": 1, "add": 1})
        self.assertTrue(all(each.latency_ms > 0 for each in module.report.operators))
        self.assertRegex(str(module.report), r"PyTorch runs cumprod, since engines lack this operator \([\d.]+ us\)")

    def failing_once(self, status, message):
        compiled, errors = cpu_kernels.CpuEngine.compiled, [error_for(status, f"compiling failed: {message}")]

        def compile_or_fail(*arguments):
            if errors:
                raise errors.pop()
            return compiled(*arguments)

        return mock.patch.object(cpu_kernels.CpuEngine, "compiled", compile_or_fail)

    def test_a_node_that_compile_refuses_stays_in_pytorch(self):
        message = "part.onnx: these nodes cannot be imported:\n  Conv (1 node, 'layers.conv/conv2d_1'): it is odd"
        with self.failing_once(2, message):
            module = self.optimized(small_network(), self.random(2, 3, 12, 12))
        self.assertEqual([part.refusal for part in module.report.parts], [None, None])
        self.assertIn("layers.conv: PyTorch, it is odd", str(module.report))

    def test_a_part_that_fails_its_check_stays_in_pytorch_and_a_wrong_flag_is_an_error(self):
        with self.failing_once(1, "the engine's output is 40% off"), self.assertWarnsRegex(UserWarning, "40% off"):
            module = self.optimized(small_network(), self.random(2, 3, 12, 12))
        self.assertEqual(layers_in_engines(module), [])
        self.assertIn("40% off", module.report.summary())
        with self.failing_once(2, "there is no flag --quick"), self.assertRaisesRegex(convtune.BadInput, "--quick"):
            self.optimized(small_network(), self.random(2, 3, 12, 12))

    def test_an_engine_that_is_far_from_pytorch_is_left_out(self):
        interpret = cpu_kernels.CpuEngine.interpret
        wrong = mock.patch.object(cpu_kernels.CpuEngine, "interpret", lambda *given: [-interpret(*given)[0]])
        with wrong, self.assertWarnsRegex(UserWarning, "far from PyTorch's"):
            self.assertEqual(layers_in_engines(self.optimized(small_network(), self.random(2, 3, 12, 12))), [])

    def test_the_sample_is_the_example_unless_that_is_blank(self):
        model, ids = (
            Model(lambda m, x, ids: m.line(x + m.table(ids)), line=nn.Linear(4, 4), table=nn.Embedding(9, 4)),
            torch.tensor([3, 8]),
        )
        for x in (self.random(2, 4), torch.zeros(2, 4)):
            with mock.patch.object(cpu_kernels.CpuEngine, "compiled", wraps=cpu_kernels.CpuEngine.compiled) as spy:
                self.optimized(model, x, ids)
            sample = {each.dtype: each for each in spy.call_args.args[1]}
            self.assertTrue(torch.equal(sample[torch.int64], ids) and sample[torch.float32].all())
            self.assertEqual(torch.equal(sample[torch.float32], x), bool(x.any()))

    def test_a_slower_part_or_module_is_left_to_pytorch_also_after_saving(self):
        model = Model(lambda m, x: m.b(m.a(x).sort(1).values), a=nn.Conv2d(3, 4, 1), b=nn.Conv2d(4, 4, 1))
        x, wins, loses = self.random(2, 3, 4, 4), [1.0, 2.0], [3.0, 2.0]
        for times, kept in (([wins, loses, wins], ["layers.a"]), ([wins, wins, loses], [])):

            def time_calls(functions, *_, times=times):
                return times.pop(0) if len(functions) == 2 else [1.0]

            with mock.patch.object(gpu, "time_calls", time_calls):
                module = convtune.optimize(model, x, "db", search_flags=["--topk", "2"], verbose=False)
                for each in (module, copy.deepcopy(module)):
                    self.assertEqual(layers_in_engines(each), kept)
                    self.assert_close(each(x), model(x))
            self.assertIn("PyTorch, which is faster (3000.0 us" if kept else "as the model", module.report.summary())
        self.assertEqual([flags[-2:] for flags in cpu_kernels.CpuEngine.compiles], [["--topk", "2"]] * 4)


@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class OnGpu(Cases, unittest.TestCase):
    device, dtype, tolerance, backend = "cuda", torch.float16, 1e-2, "inductor"

    def test_max_pool_is_exact_in_every_type_and_keeps_nan(self):
        for dtype in (torch.float16, torch.bfloat16, torch.float32):
            x = self.random(2, 24, 13, 11).to(dtype)
            x[1, 3, 4, 5] = torch.nan
            module = convtune.optimize(nn.MaxPool2d(3, 2, 1), x, db=None, tune=False, verbose=False)
            self.assertEqual(len(layers_in_engines(module)), 1)
            torch.testing.assert_close(module(x), functional.max_pool2d(x, 3, 2, 1), atol=0, rtol=0, equal_nan=True)

    def test_tunes_and_runs_in_a_cuda_graph(self):
        db = Path(self.enterContext(tempfile.TemporaryDirectory())) / "db.sqlite"
        model, x = small_network().to(self.device, self.dtype), self.random(2, 3, 12, 12)
        tuned = convtune.optimize(model, x, db, search_flags=["--topk", "2"])
        self.assertEqual(sum(layer.latency_ms is not None and not layer.guess for layer in tuned.report.layers), 5)
        module = convtune.optimize(model, x, db, tune=False)
        self.assertEqual(module.report, tuned.report)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = module(x)
        x.normal_()
        graph.replay()
        self.assert_close(y, model(x))
