"""Each entry of the table of operators, and some of PyTorch's decompositions, give PyTorch's results in an engine."""

import math

import torch
from pytorch_case import DEVICE, Case, Net, assert_close, image, optimize
from torch.nn import functional as f


def hidden_rows(x):
    mask = x[:, :1] > 0
    return torch.cat([mask[:, :, :5], torch.zeros_like(mask[:, :, :1])], 2)


def whole(x):
    return (x * 4).long()


def attend(*operands, **options):
    return f.scaled_dot_product_attention(*operands, **options)


ELEMENTWISE = [
    lambda m, x: [
        g(x) for g in (torch.abs, torch.cos, torch.erf, torch.exp, torch.neg, torch.sign, torch.sin, torch.tanh)
    ],
    lambda m, x: [g(x.abs() + 1) for g in (torch.log, torch.sqrt, torch.rsqrt, torch.reciprocal, torch.square)],
    lambda m, x: [g(x * 3) for g in (torch.floor, torch.ceil, torch.round, f.relu, f.relu6, f.mish, f.selu, f.silu)],
    lambda m, x: [g(x * 3) for g in (f.hardswish, f.hardsigmoid, f.hardtanh, f.softplus, f.softsign, f.tanhshrink)],
    lambda m, x: [f.gelu(x), f.gelu(x, approximate="tanh"), f.elu(x, 0.5), f.celu(x, 2), f.leaky_relu(x, 0.3)],
    lambda m, x: [f.softplus(x, 2, 1), f.prelu(x, m.a.bias), f.prelu(x, m.a.bias[:1]), f.glu(x, 1), f.softshrink(x)],
    lambda m, x: [x.clamp(-1, 0.5), x.clamp(max=0), x.clamp_min(0.1), x.clamp(x[:1], x[1:]), x.clamp_max(x[0])],
    lambda m, x: [x.add(x[0], alpha=2), x - 1, 1 - x, torch.rsub(x, x[1], alpha=3), 2 / (x.abs() + 1), x * x[0, 0]],
    lambda m, x: [x**2, x**3, x.abs() ** 0.3, 2**x, x % 0.75, torch.fmod(x, 0.75), torch.maximum(x, -x), x.min(-x)],
    lambda m, x: [whole(x) // 3, whole(x) % -3, whole(x).div(2, rounding_mode="trunc"), whole(x) / 2, whole(x) + 0.5],
    lambda m, x: [x > 0, x <= x[0], whole(x) != 1, whole(x) == 2, whole(x) < 0.5, x.isnan(), (x / 0).isinf()],
    lambda m, x: [(x > 0) & (x < 1), (x > 1) | (x < 0), (x > 0) ^ (x > 1), ~(x > 0), x.relu().logical_and(x)],
    lambda m, x: [torch.where(x > 0, x, 2), x.masked_fill(x[0] > 0, -math.inf), x.lerp(x[0], 0.3), x.addcmul(x, x)],
    lambda m, x: [
        x.half() * 1e-6 * 1e6 > 100,
        x.int(),
        x.bool(),
        x.type_as(whole(x)),
        torch.full_like(x, 3),
        x.clone(),
    ],
]
MOVING = [
    lambda m, x: [
        x.permute(3, 0, 2, 1),
        x.transpose(-1, 1),
        x[0, 0].t(),
        x.mT,
        x.movedim(1, -1),
        x.unflatten(1, (2, 4)),
    ],
    lambda m, x: [
        x[:, 1:-2:2],
        x[..., -1],
        x[:, None, 2:100],
        x.narrow(1, 2, 3),
        x[:1].squeeze(),
        x[:1].expand(3, -1, -1, -1),
    ],
    lambda m, x: [*x.split(3, 1), *x.chunk(2, -1), *x.split([1, 5], 2), *x.unbind(0), *x.tensor_split(3, 1)],
    lambda m, x: [torch.cat([x, x[:, :0], whole(x)], -3), torch.stack([x, -x], -1), x.repeat(2, 1, 1, 2, 1), x.tile(2)],
    lambda m, x: [x.flip(1, -1), x.roll((2, -1), (2, 3)), x.roll(5), x.repeat_interleave(2, 1), x.unfold(2, 3, 2)],
    lambda m, x: [
        f.pad(x, (1, 2, 0, -1), value=3),
        *(f.pad(x, (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")),
    ],
    lambda m, x: [f.pixel_shuffle(x, 2), f.pixel_unshuffle(x, 2), f.channel_shuffle(x, 2), f.unfold(x, 2, padding=1)],
    lambda m, x: [x.slice_scatter(-x[:, :2], 1, 3, 5), x.select_scatter(x[..., 0], 3, -1), x.tril(-1), x.triu(2)],
    lambda m, x: [f.embedding(whole(x).abs() % 5, m.anchors), x.gather(2, whole(x).abs() % 6), x[:, [3, -1, 0]]],
    lambda m, x: [
        x[:, whole(x)[0, 0] % 8, whole(x)[1, 0] % 6 - 6],
        x[[1, 0], :, [2, 3]],
        x.index_select(3, whole(x)[0, 0, 0] % 6),
    ],
]
REDUCING = [
    lambda m, x: [x.sum(), x.sum((1, -1), keepdim=True), x.mean(0), x.amax((2, 3)), x.amin(1), x.max(), x.logsumexp(2)],
    lambda m, x: [
        *x.max(1),
        *x.min(-1, keepdim=True),
        x.argmax(),
        x.argmin(2),
        (x > 2).any(1),
        (x > -2).all(-1),
        (x > 0).sum(1),
    ],
    lambda m, x: [
        x.var(1),
        x.std((2, 3), correction=0),
        *torch.var_mean(x, -1, keepdim=True),
        x.var(2, unbiased=False),
    ],
    lambda m, x: [
        *(torch.linalg.vector_norm(x, order, 1) for order in (0, 1, 2, 3, math.inf)),
        x.norm(),
        f.normalize(x),
    ],
    lambda m, x: [x.cumsum(1), (x > 0).cumsum(-1), x.softmax(1), x.log_softmax(-1), f.cosine_similarity(x, x[:1])],
    lambda m, x: [m.norm(x), f.batch_norm(x, None, None, training=True), f.instance_norm(x, weight=m.a.bias)],
    lambda m, x: [
        f.layer_norm(x, (6, 6)),
        f.group_norm(x, 4, m.a.bias, m.b.bias),
        f.group_norm(x, 8),
        f.rms_norm(x, (6,)),
    ],
]
WINDOWS = [
    lambda m, x: [
        m.a(x[0]),
        f.conv2d(x, x[:, :4, :2, :3], padding="same", groups=2),
        f.conv1d(x[0], x[1, :3, :, :2], stride=2),
    ],
    lambda m, x: [
        f.conv_transpose2d(x, m.a.weight[:, :2], None, 2, 1, 1, 2, (1, 2)),
        f.conv3d(x[None], m.a.weight[:, None].repeat(1, 2, 1, 1, 1)),
    ],
    lambda m, x: [f.max_pool2d(x, 3, 2, 1, ceil_mode=True), f.max_pool1d(x[0], 2, dilation=2), f.max_pool3d(x, 2)],
    lambda m, x: [
        f.avg_pool2d(x, 3, 2, 1, rounds_up, counts) for rounds_up in (False, True) for counts in (False, True)
    ],
    lambda m, x: [
        *(f.adaptive_avg_pool2d(x, size) for size in (1, (2, 3), (4, 7))),
        f.adaptive_max_pool2d(x, 2),
        f.adaptive_avg_pool1d(x[0], 1),
    ],
    lambda m, x: [
        f.interpolate(x, size, scale, mode)
        for size, scale in ((None, 2), ((4, 9), None), (None, 1.7))
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
    ],
    lambda m, x: [
        f.interpolate(x, (9, 1), mode="bilinear", align_corners=True),
        f.interpolate(x[0], 10, mode="linear"),
        f.interpolate(x[None], scale_factor=2, mode="trilinear"),
    ],
]
PRODUCTS = [
    lambda m, x: [
        x @ x[0],
        x[0, 0].mm(x[1, 0]),
        x[0].bmm(x[1]),
        x @ x[0, 0, 0],
        x[0, 0].mv(x[0, 0, 0]),
        f.linear(x, x[0, 0], x[1, 1, 1]),
    ],
    lambda m, x: [
        x[0, 0, 0].addmm(x[0, 1], x[1, 0], beta=2, alpha=3),
        x[0].baddbmm(x[0], x[1], alpha=0.5),
        torch.einsum("bcij,bcjk->bik", x, x),
    ],
    lambda m, x: [
        attend(x, x, -x),
        attend(x, x[:, :, :4], x[:, :, 2:], is_causal=True, scale=0.3),
        attend(x[0], x[1], x[0]),
    ],
    lambda m, x: [
        attend(x, x[:, :2], x[:, 2:4], enable_gqa=True),
        attend(x, x, x, x[0]),
        attend(*[x.view(2, 2, 4, 6, 6)] * 3, x[0, 0]),
    ],
    lambda m, x: [
        attend(x, x, x, hidden_rows(x)),
        attend(x, x, x, torch.ones(6, 6, dtype=torch.bool, device=DEVICE).tril(-1)),
    ],
]


class Operators(Case):
    def assert_all_in_one_engine(self, groups):
        def wiring(m, x):
            """Results are copied, since PyTorch would be the one to take a view."""
            return m.a(x), [[y.clone() for y in group(m, x)] for group in groups]

        model, x = Net(wiring), image()
        module = optimize(model, image())
        self.assertEqual(list(map(str, module.report.operators)), [])
        self.assertEqual([part.refusal for part in module.report.parts], [None])
        assert_close(module(x), model(x), check_stride=True)

    def test_elementwise(self):
        self.assert_all_in_one_engine(ELEMENTWISE)

    def test_moving(self):
        self.assert_all_in_one_engine(MOVING)

    def test_reducing(self):
        self.assert_all_in_one_engine(REDUCING)

    def test_windows(self):
        self.assert_all_in_one_engine(WINDOWS)

    def test_products(self):
        self.assert_all_in_one_engine(PRODUCTS)
