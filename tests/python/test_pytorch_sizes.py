"""Input sizes other than the example's, in optimize and in the torch.compile backend."""

import contextlib
import copy
import gc
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import torch
from pytorch_case import (
    BACKEND,
    DEVICE,
    Case,
    Net,
    assert_close,
    block,
    image,
    needs_gpu,
    optimize,
    parked,
    reloaded,
    without_tracing,
)
from torch._dynamo.testing import CompileCounterWithBackend

import convtune
from convtune import engine_pool, gpu, sizes, tracing
from convtune.errors import error_for
from convtune.plans import EngineCall, Plan


def batch(count):
    return torch.randn(count, 8, 6, 6, device=DEVICE)


def kept_batches(module):
    return {int(size.inputs[1:].partition(",")[0]) for size in module.report.other_sizes}


def capturing():
    return mock.patch.object(gpu, "is_capturing", return_value=True)


def earning_at_once():
    return mock.patch.object(sizes, "_PRICE", 0)


@contextlib.contextmanager
def without_warnings():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "convtune")
        yield


def only_positive(m, x):
    if x.shape[0] == 3 and x.sum() < 0:  # which torch.export cannot trace
        raise ValueError("negative")
    return block(m, x)


class SizesCase(Case):
    def setUp(self):
        super().setUp()
        self.compiles, self.engines = [], []
        compiled = engine_pool.PartEngine.compiled

        def compile_and_note(model, sample, flags, device):
            self.compiles.append(SimpleNamespace(sample=[each.clone() for each in sample], flags=flags))
            engine, kernels = compiled(model, sample, flags, device)
            self.engines.append(weakref.ref(engine))
            return engine, kernels

        self.enterContext(mock.patch.object(engine_pool.PartEngine, "compiled", compile_and_note))

    def living_engines(self):
        if DEVICE == "cpu":  # on a GPU, convtune itself collects
            gc.collect()
        return [engine() is not None for engine in self.engines]

    @contextlib.contextmanager
    def counting_engine_calls(self):
        """A mock would keep the engines alive."""
        names, call = [], EngineCall.__call__
        with mock.patch.object(EngineCall, "__call__", lambda own, given: names.append(own.name) or call(own, given)):
            yield names

    def assert_on_engines(self, function, model, *inputs):
        for x in inputs:
            with self.counting_engine_calls() as names:
                assert_close(function(x), model(x))
            self.assertTrue(names, f"PyTorch ran {x.shape}")

    def assert_in_pytorch(self, function, model, *inputs):
        with self.counting_engine_calls() as names, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for x in inputs:
                assert_close(function(x), model(x))
        self.assertEqual(names, [])


class NewSizes(SizesCase):
    def test_a_new_size_is_compiled_once_untuned_on_its_own_input_and_the_weights_stay_parked(self):
        model, last, wide = Net(block), batch(1), torch.randn(2, 8, 5, 9, device=DEVICE)
        module = optimize(model, image())
        before = parked(module)
        with torch.inference_mode():
            self.assert_on_engines(module, model, last, wide.clone())
        with without_tracing():
            self.assert_on_engines(module, model, batch(1), image(), wide)
        self.assertEqual([each.flags[-1] for each in self.compiles[1:]], ["--no-tune"] * 2)
        assert_close([each.sample for each in self.compiles[1:]], [[last], [wide]])
        self.assertTrue("a.weight" in before and parked(module) == before)
        self.assertEqual([size.inputs for size in module.report.other_sizes], ["[1, 8, 6, 6]", "[2, 8, 5, 9]"])
        self.assertRegex(module.report.summary(), r"For \[2, 8, 5, 9\], convtune runs 2 of 2 layers.*ready in")

    def test_a_weight_that_pytorch_reads_only_at_the_new_size_is_not_parked_again(self):
        model = Net(lambda m, x: block(m, x) if len(x) == 2 else torch.cdist(block(m, x).mean(3).mT, m.b.bias[None]))
        module = optimize(model, image())
        self.assertIn("b.bias", parked(module))
        with mock.patch.object(Plan, "run"):  # running would bring it back anyway
            module(batch(1))
        self.assertEqual({"a.bias", "b.bias"} & parked(module), {"a.bias"})

    def test_kinds_of_call_at_one_new_size_share_an_engine(self):
        model = Net(lambda m, x, as_list=False: [block(m, x)] if as_list else block(m, x))
        module, x = optimize(model, image()), batch(3)
        assert_close((module(x), module(x, True)), (model(x), model(x, True)))
        self.assertEqual(len(self.compiles), 2)

    def test_each_size_has_its_own_values_of_a_cache(self):
        def scaled(m, x):
            if m.count != len(x):
                m.count, m.scale = len(x), torch.full((6,), len(x), device=DEVICE)
            return m.a(x).sort(1).values * m.scale

        model = Net(scaled, count=None, scale=None)
        self.assert_on_engines(optimize(model, image()), model, batch(3), image(), batch(4), batch(3), image())

    def test_an_empty_batch_takes_no_place(self):
        model = Net(block)
        module = optimize(model, image(), max_sizes=1)
        with without_tracing(), self.runs_in_pytorch("an input is empty"):
            self.assertEqual(module(batch(0)).shape, (0, 8, 6, 6))
        self.assert_on_engines(module, model, batch(1))

    def test_the_models_own_error_comes_through_and_is_not_remembered(self):
        model = Net(only_positive)
        module = optimize(model, image(), max_sizes=1)
        with self.assertRaisesRegex(RuntimeError, "to have 8 channels") as raised:
            module(image()[:, :5])
        self.assertNotIsInstance(raised.exception, convtune.Error)
        with self.assertRaisesRegex(ValueError, "^negative$"):
            module(batch(3) - 9)
        self.assertEqual((module.report.other_inputs, module.report.other_sizes), ([], []))
        self.assert_on_engines(module, model, batch(1))

    def test_a_size_that_cannot_be_traced_or_compiled_falls_back_once_with_the_cause(self):
        model = Net(only_positive)
        module = optimize(model, image())
        failures = [
            (batch(3) + 9, None, "cannot trace"),
            (batch(4), torch.OutOfMemoryError("no memory is left"), "no memory is left"),
            (batch(5), error_for(1, "compiling failed: the output is 40% off"), "40% off"),
        ]
        for x, error, cause in failures:
            with mock.patch.object(engine_pool.PartEngine, "compiled", side_effect=error):
                with self.assertWarnsRegex(UserWarning, cause):
                    assert_close(module(x), model(x))
                with without_tracing(), without_warnings():
                    assert_close(module(x), model(x))
        self.assert_on_engines(module, model, image(), batch(1))

    def test_an_interrupted_compile_is_tried_again(self):
        model = Net(block)
        module, stop = optimize(model, image()), error_for(130, "compiling failed: stopped")
        with mock.patch.object(engine_pool.PartEngine, "compiled", side_effect=stop), self.assertRaises(type(stop)):
            module(batch(3))
        self.assertIn("a.weight", parked(module))
        self.assert_on_engines(module, model, batch(3))

    def test_after_tuning_a_guess_that_is_slower_than_pytorch_is_left_out(self):
        if DEVICE == "cuda":
            self.skipTest("its times are made up")
        model, wins, loses = Net(block), [1.0, 2.0], [3.0, 2.0]
        with mock.patch.object(gpu, "time_calls", side_effect=[wins, wins, loses, wins]):
            module = convtune.optimize(model, image(), "db", search_flags=["--topk=2"], verbose=False)
            module(batch(3)), module(batch(4))
        self.assert_in_pytorch(module, model, batch(3))
        self.assert_on_engines(module, model, batch(4))
        self.assertEqual([size.parts[0].refusal for size in module.report.other_sizes], ["which is faster", None])
        self.assertEqual([each.flags[-1] for each in self.compiles], ["--topk=2", "--no-tune", "--no-tune"])

    def test_threads_compile_a_size_once_and_known_sizes_run_meanwhile(self):
        model, export = Net(block), tracing._Exported.forward
        module, is_tracing, has_run = optimize(model, image()), threading.Event(), threading.Event()

        def pause_in_export(*given):
            is_tracing.set()
            has_run.wait(30)
            return export(*given)

        x, y = image(), batch(3)
        wanted = model(x), model(y), model(y)
        with mock.patch.object(tracing._Exported, "forward", pause_in_export), ThreadPoolExecutor(2) as threads:
            calls = [threads.submit(module, y) for _ in range(2)]
            self.assertTrue(is_tracing.wait(30))
            try:
                known = module(x)
                self.assertFalse(any(call.done() for call in calls))
            finally:
                has_run.set()
            results = [call.result() for call in calls]
        assert_close((known, *results), wanted)
        self.assertEqual((len(self.compiles), module.report.other_inputs), (2, []))


class Bounds(SizesCase):
    def test_the_least_recently_used_size_is_freed_and_never_the_examples(self):
        model = Net(block)
        module = optimize(model, image(), max_sizes=2)
        with earning_at_once():
            self.assert_on_engines(module, model, batch(3), batch(4), batch(3), batch(5))
        self.assertEqual((kept_batches(module), self.living_engines()), ({3, 5}, [True, True, False, True]))
        with without_tracing():
            self.assert_on_engines(module, model, image(), batch(3))

    def test_a_stream_of_new_sizes_stops_compiling_and_a_frequent_size_earns_a_place(self):
        model = Net(block)
        module = optimize(model, image(), max_sizes=1)
        self.assert_on_engines(module, model, batch(3))
        with without_tracing():
            self.assert_in_pytorch(module, model, *map(batch, range(4, 40)))
        self.assertEqual(len(module.report.other_inputs), 3)
        self.assertIn("max_sizes", module.report.other_inputs[0])

        # By this clock, each call in PyTorch takes a little longer than the longest compile did.
        step = 1.01 * module._variants.sizes._longest_compile
        clock = SimpleNamespace(perf_counter=iter(step * tick for tick in range(99)).__next__)
        with mock.patch.object(sizes, "time", clock):
            self.assert_in_pytorch(module, model, *[batch(50)] * 5)
            self.assert_on_engines(module, model, batch(50))
        self.assertEqual(kept_batches(module), {50})

    def test_max_sizes_may_be_zero_and_by_default_follows_the_gpus_memory(self):
        model = Net(block)
        with without_tracing(), self.assertRaisesRegex(convtune.BadInput, "max_sizes is -1"):
            optimize(model, image(), max_sizes=-1)
        with earning_at_once():
            self.assert_in_pytorch(reloaded(optimize(model, image(), max_sizes=0)), model, batch(3))
        weight_bytes = sum(each.nbytes for each in model.state_dict().values())
        for copies, most in ((1, 1), (12, 3), (1000, 8)):
            with mock.patch.object(gpu, "memory_bytes", return_value=copies * weight_bytes):
                self.assertEqual(sizes.Sizes(model, None, torch.device(DEVICE))._most, most)

    def test_a_captured_size_is_kept_and_a_capture_compiles_nothing(self):
        model = Net(block)
        module = optimize(model, image(), max_sizes=2)
        with capturing(), without_tracing(), self.assertRaisesRegex(convtune.Error, "once before capturing"):
            module(batch(3))
        module(batch(3))
        with capturing():
            self.assert_on_engines(module, model, batch(3))
        with earning_at_once():
            self.assert_on_engines(module, model, batch(4), batch(5))
            self.assertEqual(kept_batches(module), {3, 5})
            with capturing():
                module(batch(5))
            self.assert_in_pytorch(module, model, batch(6))

    @needs_gpu
    def test_a_cuda_graph_outlives_other_sizes_and_gets_loaded_weights(self):
        new, x = Net(block), batch(3)
        module = optimize(Net(block), image(), max_sizes=2)
        module(x)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = module(x)
        with earning_at_once():
            module(batch(4)), module(batch(5))
        module.load_state_dict(new.state_dict())
        graph.replay()
        assert_close(y, new(x))

    def test_a_compiled_function_keeps_the_sizes_that_it_uses_and_ignores_the_others(self):
        model, counter = Net(block), CompileCounterWithBackend(BACKEND)
        module = optimize(model, image(), max_sizes=2)
        compiled = torch.compile(module, fullgraph=True, backend=counter)
        module(batch(3))
        self.assert_on_engines(compiled, model, image(), batch(3))
        with without_tracing():
            self.assert_in_pytorch(compiled, model, batch(7), batch(8), batch(9))
        with earning_at_once():
            module(batch(4)), module(batch(5))
        self.assert_on_engines(compiled, model, batch(3), image())
        self.assertEqual((kept_batches(module), counter.frame_count), ({3, 5}, 3))

        torch.compiler.reset()
        twice = torch.compile(lambda x, y: (module(x), module(y)), fullgraph=True, backend=BACKEND, dynamic=True)
        with self.counting_engine_calls() as names:
            assert_close(twice(x := batch(5), y := batch(3)), (model(x), model(y)))
        self.assertEqual(len(set(names)), 2)

        for each in (module, model):
            each.norm.eps = 0.5
        module.refresh()
        self.assert_on_engines(compiled, model, batch(3))


class Weights(SizesCase):
    def test_new_weights_reach_every_kept_size(self):
        new = Net(block)
        module = optimize(Net(block), image())
        module(batch(3)), module(batch(4))
        with without_tracing():
            module.load_state_dict(new.state_dict())
            self.assert_on_engines(module, new, batch(3), batch(4), image())
            module.original.a.weight.mul_(2), new.a.weight.mul_(2)
            self.assert_on_engines(module, new, batch(4), batch(3))
        module.load_state_dict(copy.deepcopy((new := Net(block)).state_dict()), assign=True)
        self.assert_on_engines(module, new, batch(3), batch(4))
        self.assertEqual(len(self.compiles), 3)
        module.norm = new.norm = torch.nn.Identity()
        self.assert_on_engines(module, new, batch(3))
        self.assertEqual((len(self.compiles), kept_batches(module)), (5, {3}))

    def test_weights_that_are_written_while_a_size_is_compiled_are_not_missed(self):
        model, compiled = Net(block), engine_pool.PartEngine.compiled
        module = optimize(model, image())

        def write_and_compile(*arguments):
            """As another thread might."""
            dict(module.named_parameters())["norm.bias"].add_(1), model.norm.bias.add_(1)
            return compiled(*arguments)

        with mock.patch.object(engine_pool.PartEngine, "compiled", write_and_compile):
            module(batch(3))
        self.assert_on_engines(module, model, image(), batch(3))

    def test_a_saved_or_copied_module_keeps_its_sizes_and_its_bound(self):
        model = Net(block)
        module = optimize(model, image(), max_sizes=1)
        module(batch(3))
        for other in (reloaded(reloaded(module)), copy.deepcopy(module)):
            self.assert_on_engines(other, model, batch(3), image())
            self.assertIn("a.weight", parked(other))
            self.assert_in_pytorch(other, model, batch(4))
        self.assertEqual(len(self.compiles), 2)


class Backend(SizesCase):
    def compiled(self, model, max_sizes):
        options = {"db": None, "tune": False, "max_sizes": max_sizes}
        return torch.compile(model, backend="convtune", options=options, dynamic=True)

    def test_symbolic_sizes_follow_the_same_rules(self):
        model = Net(block)
        function = self.compiled(model, 2)
        with capturing():
            self.assert_in_pytorch(function, model, batch(3))
        self.assert_on_engines(function, model, batch(3), batch(4), batch(5))
        self.assert_in_pytorch(function, model, *map(batch, range(9, 14)))
        with capturing():
            self.assert_on_engines(function, model, batch(4))
        function(batch(5))
        with earning_at_once():
            self.assert_on_engines(function, model, batch(7))
        self.assertEqual(self.living_engines(), [True, True, False, True])

    def test_a_rejected_input_is_not_remembered_and_a_failure_is_reported_once(self):
        model = Net(lambda m, ids: m.a(m.table(ids.cpu()).to(DEVICE)))
        model.table = torch.nn.Embedding(4, 6)

        def ids(count, value):
            return torch.full((count, 8, 6), value, device=DEVICE)

        function = self.compiled(model, 2)
        for count in (3, 5):
            with self.assertRaises(IndexError):
                function(ids(count, 4))
            self.assert_on_engines(function, model, ids(count, 1))
        with mock.patch.object(engine_pool.PartEngine, "compiled", side_effect=OSError("the disk is full")) as failing:
            with self.assertWarnsRegex(UserWarning, "the disk is full"):
                assert_close(function(ids(7, 1)), model(ids(7, 1)))
            with without_warnings():
                assert_close(function(ids(7, 1)), model(ids(7, 1)))
        self.assertEqual(failing.call_count, 1)
