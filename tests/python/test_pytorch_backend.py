"""torch.compile(backend="convtune")."""

import copy
import subprocess
import sys
from unittest import mock

import pytest
import torch
from pytorch_case import DEVICE, Case, Net, assert_close, block, image
from torch import nn

import convtune
from convtune import calls, gpu, training, tuning
from convtune.plans import EngineCall

UNTUNED = {"db": None, "tune": False}


def compiled(model, options=UNTUNED, **others):
    return torch.compile(model, backend="convtune", options=options, **others)


def spy_on(kind):
    return mock.patch.object(kind, "__call__", autospec=True, side_effect=kind.__call__)


def with_a_break(m, x):
    y = block(m, x)
    torch._dynamo.graph_break()
    return m.a(y).sort(1).values


def test_tensors_on_the_host_stay_with_pytorch_or_are_refused():
    layer, x = nn.Conv2d(3, 8, 3), torch.randn(1, 3, 8, 8)
    torch.compiler.reset()
    assert_close(compiled(layer)(x), layer(x))
    with pytest.raises(convtune.BadInput, match="the tensors are on cpu"):
        convtune.conv2d(x, layer.weight, db=None)


class Inference(Case):
    def test_graphs_between_breaks_become_engines_that_follow_any_change_of_the_weights(self):
        model, other, x = Net(with_a_break), Net(with_a_break), image()
        call = compiled(lambda model, x: model(x))
        assert_close(call(model, x), model(x))
        model.a.weight.data.mul_(2), model.norm.running_var.data.add_(1)
        with spy_on(EngineCall) as engines:
            for each in (model, other):
                assert_close(call(each, x), each(x), check_stride=True)
        self.assertEqual((engines.call_count, len({call.args[0] for call in engines.call_args_list})), (4, 2))

    def test_symbolic_sizes_and_numbers_get_a_bounded_number_of_engines(self):
        model = Net(lambda m, x, gain: block(m, x) * gain)
        call = compiled(model, UNTUNED | {"max_sizes": 2}, dynamic=True)
        with spy_on(EngineCall) as engines:
            for batch, gain in ((2, 0.5), (3, 0.5), (3, 1.5), (4, 0.5), (2, 0.5)):
                x = torch.randn(batch, 8, 6, 6, device=DEVICE)
                assert_close(call(x, gain), model(x, gain))
        self.assertEqual(len({call.args[0] for call in engines.call_args_list}), 3)

    def test_buffers_that_the_model_changes_and_autocast(self):
        model, x = Net(block).train(), image()
        twin = copy.deepcopy(model)
        assert_close(compiled(model)(x), twin(x))
        assert_close(model.state_dict(), twin.state_dict())
        with torch.autocast(DEVICE, torch.bfloat16), spy_on(EngineCall) as engines:
            torch.testing.assert_close(compiled(model.eval())(x), twin.eval()(x), atol=0.05, rtol=0.02)
        self.assertTrue(engines.called)

    def test_a_wrong_option_is_named(self):
        with self.assertRaisesRegex(Exception, "there is no option 'tuned'"):
            compiled(Net(block), {"tuned": False})(image())

    def test_is_registered_in_either_order_of_imports(self):
        for imports in ("convtune, torch._dynamo", "torch._dynamo, convtune"):
            check = "assert torch._dynamo.lookup_backend('convtune') is convtune.registration.backend"
            subprocess.run([sys.executable, "-c", f"import {imports}; {check}"], check=True)


class Training(Case):
    def setUp(self):
        super().setUp()
        self.enterContext(torch.enable_grad())
        training._kernels_for.cache_clear()
        up, head = nn.ConvTranspose2d(8, 4, 3, 2, 1, 1, bias=False), nn.Linear(576, 8)
        self.model = Net(lambda m, x: m.head(m.up(m.b(m.a(x))).movedim(1, 3).flatten(1)), up=up, head=head)
        self.model.to(memory_format=torch.channels_last)

    def step(self, function):
        x, layers = image(torch.channels_last), (self.model.a, self.model.b, self.model.up, self.model.head)
        results = []
        for each in (function, self.model):
            with spy_on(calls.Launcher) as spy:
                y = each(x)
                results.append(
                    (y, torch.autograd.grad(y, [p for layer in layers for p in layer.parameters()], y.cos()))
                )
            self.launched = self.launched if each is self.model else [call.args[0].call for call in spy.call_args_list]
        assert_close(*results)
        return sorted(call.problem["op"] for call in self.launched if not call.auxiliary)

    def test_from_the_second_step_every_product_is_a_kernel_and_nothing_is_copied(self):
        function = compiled(self.model)
        self.assertEqual(self.step(function), [])
        with mock.patch.object(calls.Launcher, "_arranged", autospec=True, side_effect=calls.Launcher._arranged) as spy:
            self.assertEqual(self.step(function), ["dgrad"] * 2 + ["fprop"] * 3 + ["gemm"] * 3 + ["wgrad"] * 3)
        self.assertTrue(all(call.args[2].holds(call.args[3]) for call in spy.call_args_list))

    def test_one_search_tunes_both_passes_and_slower_kernels_stay_out(self):
        if DEVICE == "cuda":
            self.skipTest("its times are made up")
        stored = {}
        store = mock.Mock(comparison=mock.Mock(side_effect=lambda trial, _: stored.get(trial)))
        store.record_comparison = lambda trial, _, *times: stored.update({trial: times})
        select = calls._select

        def tuned(call, *others):
            kernel = select(call, *others)
            kernel.choice = convtune.Choice("", "trial", False, True, 1, call.problem["op"])
            return kernel

        def ours_loses_wgrad(functions, _device):
            assert_close(*(function() for function in functions))
            return [3.0 if store.comparison.call_args.args[0] == "wgrad" else 1.0, 2.0]

        self.enterContext(mock.patch.object(calls, "_select", tuned))
        self.enterContext(mock.patch.object(training, "Store", return_value=store))
        self.enterContext(mock.patch.object(gpu, "time_in_turn", ours_loses_wgrad))
        search = self.enterContext(mock.patch.object(tuning, "search"))
        function = compiled(self.model, {"db": "unused"})
        self.step(function)
        self.assertEqual(set(self.step(function)), {"dgrad", "fprop", "gemm"})
        self.assertEqual((search.call_count, len(search.call_args.args[0])), (1, 11))
