"""An optimized module takes the model's place: its calls, attributes and keys, with one more copy of its weights."""

import collections
import copy
import dataclasses
import functools
import gc
import warnings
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
    without_tracing,
)
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

import convtune
from convtune import parking

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Result:
    image: torch.Tensor
    extras: dict


class Flexible(Net):
    def __init__(self):
        super().__init__(block, config={"width": 8})

    @property
    def device(self):
        return next(self.parameters()).device

    def forward(self, x, skip=None, scale=1.0, *, parts=(), as_tuple=False):
        y = block(self, x) * scale + (0 if skip is None else skip) + sum(each.first["x"] for each in parts)
        return (y,) if as_tuple else Result(y, {"scale": scale, "none": None, "pair": Pair(y[0], [y.sum()])})

    def decode(self, x):
        return self.b(x).tanh()


def with_kwargs(model, *args, **kwargs):
    return convtune.optimize(model, args, db=None, tune=False, example_kwargs=kwargs, verbose=False)


class Calls(Case):
    def test_keywords_nesting_numbers_and_none(self):
        model, x, skip, parts = Flexible(), image(), image(), [Pair({"x": image()}, None)]
        module = with_kwargs(model, image(), scale=0.5, skip=image(), parts=[Pair({"x": image()}, None)])
        wanted = model(x, skip, 0.5, parts=parts)
        with without_tracing():
            results = (
                module(x, skip, scale=0.5, parts=parts),
                module(parts=parts, as_tuple=False, scale=0.5, skip=skip, x=x),
            )
        for got in results:
            self.assertEqual((type(got), type(got.extras["pair"])), (Result, Pair))
            assert_close(vars(got), vars(wanted))
        assert_close(module(x, skip, scale=0.5, parts=parts, as_tuple=True), (wanted.image,))
        with self.runs_in_pytorch("numbers unlike the example's"):
            assert_close(module(x, skip, scale=2.0, parts=parts).image, model(x, skip, 2.0, parts=parts).image)

    def test_what_a_graph_cannot_hold_is_named(self):
        with self.assertRaisesRegex(convtune.BadInput, "the example holds a range"):
            optimize(Net(block), image(), range(3))
        with self.assertRaisesRegex(convtune.BadInput, "the example holds no tensor"):
            optimize(Net(block), 3)
        with self.assertRaisesRegex(convtune.BadInput, "returns a set"):
            optimize(Net(lambda m, x: {m.a(x)}), image())

    def test_a_method_or_a_function_can_be_assigned_in_its_place(self):
        model, other, x = Flexible(), Flexible(), image()
        targets = {
            model.decode: other.decode,
            functools.partial(model, as_tuple=True): functools.partial(other, as_tuple=True),
            (lambda x: model.decode(x) + 1): lambda x: other.decode(x) + 1,
        }
        for target, with_other_weights in targets.items():
            fast = optimize(target, x)
            assert_close(fast(x), target(x))
            fast.load_state_dict(other.state_dict())
            assert_close(copy.deepcopy(fast)(x), with_other_weights(x))
            self.assertTrue(all(layer.in_convtune for layer in fast.report.layers))
        model.decode = fast
        self.assertIs(model.decode, fast)

    def test_a_function_of_two_models(self):
        first, second, x = Net(block), Net(block), image()
        fast = optimize(lambda x: second(first(x)), x)
        assert_close(fast(x), second(first(x)))
        self.assertEqual({name.partition(".")[0] for name in fast.state_dict()}, {"first", "second"})

    def test_autocast_when_optimizing_or_later(self):
        model, x = Net(lambda m, x: (block(m, x).softmax(1), m.a(x).sort(1).values @ x)), image()
        autocast = functools.partial(torch.autocast, DEVICE, torch.bfloat16)
        later = optimize(model, x)
        with autocast():
            modules, wanted = (optimize(model, x), later), model(x)
            for module in modules:
                torch.testing.assert_close(module(x), wanted, atol=0.05, rtol=0.02)
                self.assertTrue(module.report.layers[0].in_convtune)
        for module in modules:
            assert_close(module(x), model(x))

    def test_compiled_with_keywords_and_nested_results(self):
        model, x = Flexible(), image()
        module = with_kwargs(model, x, skip=x, as_tuple=True)
        compiled = torch.compile(module, fullgraph=True, backend=BACKEND)
        assert_close(compiled(x, skip=-x, as_tuple=True), model(x, -x, as_tuple=True))
        self.assertIn("a.weight", parked(module))

    def test_a_tracer_sees_the_models_operators(self):
        model, x = Net(block), image()
        module = optimize(model, x)
        with self.runs_in_pytorch("a tracer or a transform"):
            assert_close(torch.vmap(module)(x[None])[0], model(x))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.export.export(module, (x,), strict=False)
        self.assertIn("conv2d", str(program.graph))


class Attributes(Case):
    def test_attributes_and_keys_are_the_models(self):
        model, x = Flexible(), image()
        module = optimize(model, x)
        self.assertEqual((module.config, module.device, module.training), (model.config, model.device, False))
        self.assertEqual(
            [name for name, _ in module.named_parameters()], [name for name, _ in model.named_parameters()]
        )
        self.assertFalse(hasattr(module, "absent"))
        assert_close(module.decode(x), model.decode(x))
        assert_close(nn.Sequential(module).state_dict(), nn.Sequential(model).state_dict(), check_stride=True)
        module.norm = nn.Identity()
        assert_close(module(x).image, model.b(model.a(x).relu()))

    def test_the_model_and_the_module_never_change_each_other(self):
        model, new, x = Net(block), Net(block), image()
        module, before = optimize(model, x), copy.deepcopy(model)
        address = model.a.weight.data_ptr()
        model.a.weight.data.mul_(2), model.b.weight.mul_(2)
        assert_close(module(x), before(x))
        assert_close(module.state_dict(), before.state_dict())
        wanted = model(x)
        module.load_state_dict(new.state_dict())
        self.assertTrue(torch.equal(model(x), wanted) and model.a.weight.data_ptr() == address)

    def test_weights_that_only_engines_read_leave_the_gpu_until_they_are_used(self):
        model, new, x = Net(lambda m, x: block(m, x).cumprod(1) * m.b.bias[0]), Net(block), image()
        module = optimize(model, x)
        expected = {
            "a.weight",
            "a.bias",
            "b.weight",
            *(f"norm.{name}" for name in ("weight", "bias", "running_mean", "running_var")),
        }
        module.load_state_dict(new.state_dict()), model.load_state_dict(new.state_dict())
        module.to(DEVICE).float().requires_grad_(False)
        self.assertEqual((parked(module), parked(copy.deepcopy(module))), (expected, expected))
        assert_close(module(x), model(x))
        for tensor in (dict(module.named_parameters())["a.weight"], model.a.weight):
            tensor[0].mul_(3)
        self.assertEqual(parked(module), expected - {"a.weight"})
        assert_close(module(x), model(x))

    def test_nothing_keeps_the_memory_of_a_parked_weight(self):
        memories, park = [], parking.park

        def note_and_park(model, wanted):
            memories.extend(StorageWeakRef(each.untyped_storage()) for each in model.parameters())
            park(model, wanted)

        with mock.patch.object(parking, "park", note_and_park):
            module = optimize(Net(block), image())
        gc.collect()
        self.assertEqual([each.expired() for each in memories], [True] * len(list(module.parameters())))

    def test_new_values_need_no_tracing_even_of_one_element_or_of_a_computed_weight(self):
        def wiring(m, x):
            y = m.slope(m.a(x)) * m.gain + torch.linalg.matrix_exp(m.b.weight[:6, :6, 0, 0])
            return m.b(y[:, m.order]).cumprod(1) + (m.anchors * 2).sum()

        def network():
            net = Net(wiring, slope=nn.PReLU(init=torch.rand(()).item()), gain=nn.Parameter(torch.rand(())))
            net.register_buffer("order", torch.arange(8, device=DEVICE))
            return net

        old, new, x = network(), network(), image()
        new.order.copy_(new.order.flip(0))
        module = optimize(old, x)
        with without_tracing():
            first = module(x)
            module.load_state_dict(new.state_dict())
            assert_close(module(x), new(x))
            module.load_state_dict(old.state_dict())
            self.assertTrue(torch.equal(module(x), first))

    @needs_gpu
    def test_holds_one_copy_of_the_weights(self):
        model, x = nn.Linear(4096, 4096).cuda().half(), torch.randn(8, 4096, device=DEVICE).half()
        model(x)  # cuBLAS keeps a workspace
        before = torch.cuda.memory_allocated()
        module = optimize(model, x)
        module.load_state_dict(model.state_dict())
        self.assertLess(torch.cuda.memory_allocated() - before, model.weight.nbytes / 100)
