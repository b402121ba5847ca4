"""A base for tests that hold convtune to PyTorch in f32: on the GPU if there is one, or else with stand-in kernels."""

import contextlib
import io
import unittest
import warnings
from unittest import mock

import cpu_kernels
import torch
from torch import nn

import convtune
from convtune import parking, variants

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BACKEND = "inductor" if DEVICE == "cuda" else "aot_eager"
needs_gpu = unittest.skipUnless(DEVICE == "cuda", "needs a GPU")


class Net(nn.Module):
    """Computes wiring(self, *inputs), and has the attributes that it is given."""

    def __init__(self, wiring, **attributes):
        super().__init__()
        self.wiring = wiring
        self.a, self.b, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)
        self.register_buffer("anchors", torch.rand(5, 4))
        self.norm.running_var.uniform_(0.3, 3)
        for name, value in attributes.items():
            setattr(self, name, value)
        self.to(DEVICE).eval()

    def forward(self, *inputs):
        return self.wiring(self, *inputs)


def block(m, x):
    return m.b(m.norm(m.a(x)).relu())


def image(layout=torch.contiguous_format):
    return torch.randn(2, 8, 6, 6, device=DEVICE).contiguous(memory_format=layout)


def optimize(model, *example, **options):
    return convtune.optimize(model, example, db=None, tune=False, verbose=False, **options)


def parked(module):
    return {name for name, tensor in module.state_dict(keep_vars=True).items() if parking.is_parked(tensor)}


def reloaded(module):
    torch.save(module, saved := io.BytesIO())
    return torch.load(io.BytesIO(saved.getvalue()), weights_only=False)


@contextlib.contextmanager
def without_tracing():
    with mock.patch.object(variants, "trace", wraps=variants.trace) as trace:
        yield
    trace.assert_not_called()


def assert_close(found, expected, **options):
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=2e-4, **options)


def allow_tf32(convolutions, products):
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = convolutions, products


class Case(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        torch.compiler.reset()
        allow_tf32(False, False)
        self.addCleanup(allow_tf32, True, False)
        self.enterContext(torch.no_grad())
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("ignore", convtune.GuessWarning)
        warnings.filterwarnings("error", "convtune: PyTorch runs the whole model")
        if DEVICE == "cpu":
            self.enterContext(cpu_kernels.installed())

    def runs_in_pytorch(self, reason):
        return self.assertWarnsRegex(UserWarning, f"PyTorch runs the whole model.*{reason}")
