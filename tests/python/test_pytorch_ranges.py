"""optimize with min_shapes and max_shapes."""

import warnings

import torch
from pytorch_case import DEVICE, Case, Net, assert_close, block, optimize, reloaded, without_tracing
from torch.nn import functional

from convtune import BadInput

IMAGES = {"min_shapes": (1, 8, 2, 2), "max_shapes": (5, 8, 14, 14)}
BATCHES = {"min_shapes": (1, 8, 6, 6), "max_shapes": (5, 8, 6, 6)}


def images(batch=2, height=6, width=6, layout=torch.contiguous_format):
    return torch.randn(batch, 8, height, width, device=DEVICE).contiguous(memory_format=layout)


def u_net(m, x):
    fine = m.a(x).relu()
    coarse = functional.interpolate(m.b(functional.max_pool2d(fine, 2)), scale_factor=2)
    return functional.group_norm(torch.cat([fine, coarse], 1), 4)


def tokens(m, x):
    rows = (m.a(x) + m.places[: x.shape[3]])[:, :, ::2].flatten(2).transpose(1, 2)
    rows = rows + torch.arange(rows.shape[1], device=x.device)[:, None] / rows.shape[1]
    return (rows @ rows.mT).softmax(-1) @ rows, rows.mean(1) + torch.ones_like(x)[:, :, -1, 0]


class Ranges(Case):
    def setUp(self):
        super().setUp()
        warnings.filterwarnings("error", "convtune: ")

    def assert_ready_for(self, fast, model, *calls):
        """No call is traced or compiled, and the results have the model's layouts."""
        with without_tracing():
            for call in calls:
                inputs = call if isinstance(call, tuple) else (call,)
                assert_close(fast(*inputs), model(*inputs), check_stride=inputs[0].shape[0] > 1)

    def test_one_engine_takes_every_size(self):
        for wiring, layout in (block, torch.channels_last), (tokens, torch.contiguous_format):
            with self.subTest(wiring.__name__):
                model = Net(wiring, places=torch.randn(14, device=DEVICE))
                fast = optimize(model, images(1, layout=layout), **IMAGES)
                self.assertEqual((len(fast.report.parts), fast.report.operators), (1, []))
                shapes = (1, 2, 2), (5, 14, 14), (3, 7, 12), (1, 6, 6)
                self.assert_ready_for(fast, model, *(images(*shape, layout) for shape in shapes))

    def test_a_size_outside_the_range_is_an_error(self):
        fast = optimize(Net(block), images(), **IMAGES)
        with self.assertRaisesRegex(BadInput, "axis 3 of input 0 is 15, .* 2 to 14"):
            fast(images(width=15))

    def test_an_empty_batch_gives_an_empty_result(self):
        fast = optimize(Net(block), images(), **IMAGES)
        with self.runs_in_pytorch("empty"):
            self.assertEqual(fast(images(0, 4)).shape, (0, 8, 4, 6))

    def test_a_model_that_takes_only_some_sizes(self):
        model = Net(u_net)
        fast = optimize(model, images(), **IMAGES)
        self.assertEqual(fast.report.operators, [])
        self.assert_ready_for(fast, model, images(1, 2, 14), images(3, 10, 4))
        with self.assertRaises((RuntimeError, BadInput)):
            fast(images(height=7))

    def test_a_branch_on_a_size_is_followed(self):
        model = Net(lambda m, x: block(m, x) if x.shape[0] < 4 else -block(m, x))
        with self.assertWarnsRegex(UserWarning, r"only where shapes\[0\]\[0\] < 4, and so not at max_shapes"):
            fast = optimize(model, images(), **BATCHES)
        self.assert_ready_for(fast, model, images(1), images(3))
        assert_close(fast(x := images(4)), model(x))

    def test_squeeze_drops_a_batch_of_one(self):
        model = Net(lambda m, x: block(m, x).squeeze().softmax(0))
        with self.assertWarnsRegex(UserWarning, "not at min_shapes"):
            fast = optimize(model, images(), **BATCHES)
        for batch in 1, 3:
            assert_close(fast(x := images(batch)), model(x))

    def test_an_example_for_which_the_trace_is_wrong_gets_its_own(self):
        model = Net(lambda m, x: block(m, x) if x.shape[0] > 1 else -block(m, x))
        with self.assertWarnsRegex(UserWarning, "not at max_shapes"):
            fast = optimize(model, images(1), **BATCHES)
        for batch in 1, 3:
            assert_close(fast(x := images(batch)), model(x))

    def test_pytorch_runs_an_operator_between_engines(self):
        model = Net(lambda m, x: m.b(m.a(x)[:, :, ::2].cummax(3)[0]).relu().flatten(1))
        fast = optimize(model, images(), min_shapes=(1, 8, 3, 2), max_shapes=IMAGES["max_shapes"])
        self.assertEqual([part.refusal for part in fast.report.parts], [None, None])
        self.assert_ready_for(fast, model, images(1, 3, 2), images(5, 13, 9))

    def test_shapes_by_name_and_axes_that_move_together(self):
        model = Net(block)

        def masked(image, mask, gain):
            return model(image) * mask * gain

        def call(batch):
            return images(batch), images(batch)[:, :1].contiguous(), torch.rand(6, device=DEVICE)

        ends = {
            "min_shapes": [(1, 8, 6, 6), (1, 1, 6, 6), None],
            "max_shapes": {"image": (4, 8, 6, 6), "mask": (4, 1, 6, 6)},
        }
        fast = optimize(masked, *call(2), **ends)
        self.assert_ready_for(fast, masked, call(1), call(4))
        broadcast = call(3)[0], *call(1)[1:]
        assert_close(fast(*broadcast), masked(*broadcast))
        with self.assertRaisesRegex(BadInput, "axis 0 of input 'gain' is 1"):
            fast(*call(2)[:2], torch.rand(1, device=DEVICE))

    def test_saving_new_weights_and_another_layout_keep_the_range(self):
        model, other = Net(block), Net(block)
        fast = reloaded(optimize(model, images(), **IMAGES))
        self.assert_ready_for(fast, model, images(3, 9, 4))
        fast.load_state_dict(other.state_dict())
        self.assert_ready_for(fast, other, images(4, 3, 5))
        fast(images(3, 5, 5, torch.channels_last))
        self.assert_ready_for(fast, other, images(2, 9, 3, torch.channels_last))

    def test_bad_ranges_are_named(self):
        for message, ends in {
            "not between": {"min_shapes": (3, 8, 6, 6)},
            "needs 4 sizes from 1 up": {"max_shapes": (4, 8, 6)},
            "has 2 shapes": {"max_shapes": [(4, 8, 6, 6)] * 2},
            "names 'y'": {"max_shapes": {"y": (4, 8, 6, 6)}},
            "give a shape such as": {"max_shapes": "4x8x6x6"},
        }.items():
            with self.subTest(message), self.assertRaisesRegex(BadInput, message):
                optimize(Net(block), images(), **ends)
