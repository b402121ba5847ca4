"""An optimized module has the model's strides, shares memory as it does, and changes the same tensors in place."""

import warnings
from unittest import mock

import torch
from pytorch_case import BACKEND, DEVICE, Case, Net, assert_close, block, image, optimize
from torch import nn
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile

from convtune.problems import Form

LAYOUTS = (torch.contiguous_format, torch.channels_last)


@torch.library.custom_op("convtune_tests::first_values", mutates_args=())
def first_values(x: torch.Tensor) -> torch.Tensor:
    """Reads memory in order, as a CUDA extension does."""
    return x.as_strided((20,), (1,)).clone()


@torch.library.custom_op("convtune_tests::clear_first_values", mutates_args=("x",))
def clear_first_values(x: torch.Tensor) -> None:
    x.as_strided((20,), (1,)).zero_()


first_values.register_fake(lambda x: x.new_empty(20))


def cleared(m, x):
    y = m.a(x)
    clear_first_values(y)
    return m.b(y)


def by_its_strides(m, x):
    y = m.a(x)
    return y.as_strided((2, 8, 3), (*y.stride()[:2], y.stride(3))).sum(2)


def changed_through_a_reshape(m, x):
    y = m.a(x)
    y.flatten(1)[:, :50] = 7  # a view of an NCHW tensor, and a copy of a channels-last one
    return m.b(y)


def input_changed_before_the_activation(m, x):
    z = x * 2
    y = m.a(z)
    functional.elu_(z)
    return y.relu() + z


def residual_changed_before_the_activation(m, x):
    z = x * 2
    y = m.a(x) + z
    z.clamp_(min=0)
    return y.relu() * z


def filled_constant(m, x):
    total = m.anchors * 2
    total += m.a(x)[0, :5, 0, :4]
    return total


def constant_changed_twice(m, x):
    mask = x.new_zeros(6, 6)
    mask[:3] = 2
    y = m.a(x) * mask
    mask[:, :2] += 1
    return m.b(y) + mask


def in_blocks(m, x):
    with torch.autocast(DEVICE, enabled=False):
        y = m.a(x)
    with torch.enable_grad():
        return m.b(y)


SEEING_STRIDES = {
    "output": lambda m, x: m.a(x).relu_(),
    "views as outputs": lambda m, x: (m.a(x).permute(0, 2, 3, 1), m.a(x)[:, ::2], m.a(x).flatten(2), m.a(x)[0, :, 0]),
    "contiguous, custom op": lambda m, x: first_values(m.a(x).contiguous()),
    "custom op": lambda m, x: first_values(m.a(x)[1:] * 2),
    "custom op on a slice": lambda m, x: first_values(m.a(x)[:, 2:5]),
    "custom op on a weight": lambda m, x: (m.a(x), first_values(m.a.weight), m.a.weight),
    "custom op in place": cleared,
    "complex view": lambda m, x: torch.view_as_complex(m.a(x).reshape(2, 8, 6, 3, 2).contiguous()).abs(),
    "view of another type": lambda m, x: m.a(x).contiguous().view(torch.complex64).real * 1,
    "as_strided": lambda m, x: m.a(x).as_strided((4, 5), (7, 3), 11) * 1,
    "stride()": by_its_strides,
    "is_contiguous()": lambda m, x: m.a(x).sum() * (1 if x.is_contiguous() else 2),
    "random numbers": lambda m, x: (torch.rand(3, device=DEVICE), functional.dropout(m.a(x), 0.5, True).sum(1))[1],
}
IN_PLACE = {
    "comparison": lambda m, x: m.a(x.clone().gt_(0) + x.clone().le_(1)),
    "logic": lambda m, x: m.a(x.relu().logical_not_() + x.relu().logical_xor_(x)),
    "narrower type": lambda m, x: (m.a(x), x.half().add_(x), x.int().mul_(x > 0), (x > 0).add_(x > 1)),
    "broadcast": lambda m, x: m.a(x).add_(x[:1, :, :1]).mul_(x.double().mean()),
    "through a reshape": changed_through_a_reshape,
    "a layer's input": input_changed_before_the_activation,
    "a residual": residual_changed_before_the_activation,
    "a computed constant": filled_constant,
    "a constant, before and after it is read": constant_changed_twice,
    "the input": lambda m, x: m.a(x.relu_()),
    "a view of the input": lambda m, x: (x[:, 2:4].mul_(3), m.a(x)),
    "the input, if contiguous": lambda m, x: m.a(x.contiguous().add_(1)).sum(),
    "out=": lambda m, x: torch.add(m.a(x), 1, out=x),
}


class Memory(Case):
    def assert_like_the_model(self, wirings):
        for name, wiring in wirings.items():
            with self.subTest(name):
                model, example = Net(wiring), image()
                before = example.clone()
                module = optimize(model, example)
                self.assertTrue(torch.equal(example, before))
                for layout in (*LAYOUTS, LAYOUTS[0]):
                    x, results = image(layout), []
                    for function in (module, model):
                        torch.manual_seed(1)
                        results.append((function(given := x.clone()), given))
                    assert_close(*results, check_stride=True)

    def test_whatever_sees_strides_gets_the_models(self):
        # cuDNN's output does not always have the strides that torch.export predicts. PyTorch then runs the model.
        warnings.filterwarnings("ignore", "convtune: PyTorch runs the whole model .*passes strides to as_strided")
        self.assert_like_the_model(SEEING_STRIDES)

    def test_operations_in_place(self):
        self.assert_like_the_model(IN_PLACE)

    def test_a_stream_keeps_its_state_in_an_input(self):
        def step(m, x, state):
            y = m.a(x + state)
            state.copy_(x)
            return y, state

        model, ours, theirs = Net(step), image() * 0, image() * 0
        module = optimize(model, image(), ours)
        for function in (module, torch.compile(module, fullgraph=True, backend=BACKEND), module):
            x = image()
            y, state = function(x, ours)
            assert_close((y, ours), model(x, theirs))
            self.assertIs(state, ours)

    def test_inputs_that_share_memory(self):
        model = Net(lambda m, x, y: (z := m.a(x), y.mul_(2), z.relu() + x)[2])
        ours = image()
        theirs = ours.clone()
        assert_close(optimize(model, image(), image())(ours, ours), model(theirs, theirs))

    def test_outputs_share_memory_as_the_models_do(self):
        def outputs(m, x):
            y, scaled = m.a(x), m.anchors * 8
            return y, y.view(2, -1), y.clone(), x[0], scaled, scaled[1], m.anchors * 8

        model, x = Net(outputs), image()
        module = optimize(model, x)
        for changed in range(7):
            ours, theirs = module(x.clone()), model(x.clone())
            ours[changed].add_(1), theirs[changed].add_(1)
            assert_close(ours, theirs)

    def test_a_caller_cannot_change_a_constant(self):
        model, x = Net(lambda m, x: (m.a(x), m.anchors, m.b.weight[0], torch.arange(3, device=DEVICE))), image()
        module = optimize(model, x)
        for output in module(x):
            output.zero_()
        assert_close(module(x), model(x))

    def test_sizes_numbers_and_branches_that_depend_on_the_data(self):
        def wiring(m, x):
            y = m.a(x)
            picked = torch.cond(y.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (y,))
            return m.b(picked * y.max().item()), y[y > 1], (y > 0).sum().item(), m.memory(y.flatten(2))[0]

        model = Net(wiring, memory=nn.LSTM(36, 4))
        module = optimize(model, image())
        for x in (image() + 1, image() - 1):
            assert_close(module(x), model(x))
        self.assertEqual([layer.in_convtune for layer in module.report.layers][:2], [True, True])

    def test_layers_inside_blocks_get_kernels(self):
        model, x = Net(in_blocks), image()
        module = optimize(model, x)
        assert_close(module(x), model(x))
        self.assertEqual([layer.in_convtune for layer in module.report.layers], [True, True])

    def test_the_usual_path_copies_nothing(self):
        def classify(m, x):
            y = functional.elu_(block(m, x).contiguous())
            return m.head(functional.max_pool2d(y, 6).flatten(1)).softmax(1)

        module, x = optimize(Net(classify, head=nn.Linear(8, 4)), image()), image(torch.channels_last)
        variant = module._variants.all[0]
        self.assertEqual((variant.needs_strides, variant.plan.is_pure), (False, True))
        assert_close(module(x), module.original(x))
        self.assertEqual(len(module._variants.all), 1)

    def test_engines_take_and_give_the_models_own_layouts(self):
        model, x = Net(block).to(memory_format=torch.channels_last), image(torch.channels_last)
        module = optimize(model, x)
        with mock.patch.object(Form, "arranged", side_effect=AssertionError("a copy")):
            assert_close(module(x), model(x), check_stride=True)
        if DEVICE == "cuda":  # the stand-in engines copy
            with profile(activities=[ProfilerActivity.CPU]) as events:
                module(x)
            self.assertNotIn("aten::copy_", [event.name for event in events.events()])
        # The weights make the result channels-last whatever the input is, so the same engine serves.
        assert_close(module(x.contiguous()), model(x.contiguous()), check_stride=True)
        self.assertEqual(len(module._variants.pool.outcomes), 1)

    def test_inputs_with_gaps_repeats_or_odd_addresses(self):
        model = Net(lambda m, x: m.a(x).flatten(1).sum(1))
        odd = torch.randn(1 + 2 * 8 * 36, device=DEVICE)[1:].view(2, 8, 6, 6)
        inputs = [image().repeat(1, 1, 1, 2)[..., ::2], image()[:1].expand(2, 8, 6, 6), odd, torch._neg_view(image())]
        for example in (image(), *inputs[:2]):
            module = optimize(model, example)
            for x in inputs:
                assert_close(module(x), model(x))
