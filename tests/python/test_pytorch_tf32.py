"""Kernels use tf32 exactly when PyTorch would, at each call."""

from unittest import mock

import torch
from pytorch_case import Case, Net, allow_tf32, image, optimize
from torch import nn

import convtune
from convtune import calls, engine_pool, functional, gpu
from convtune.plans import EngineCall


class Tf32(Case):
    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.object(functional, "_launchers", {}))
        self.model, self.x = Net(lambda m, x: m.line(m.a(x)), line=nn.Linear(6, 6)), image()
        self.flags, compiled = {}, engine_pool.PartEngine.compiled

        def compile_and_note(model, sample, flags, device):
            engine, kernels = compiled(model, sample, flags, device)
            self.flags[engine] = flags
            return engine, kernels

        self.enterContext(mock.patch.object(engine_pool.PartEngine, "compiled", compile_and_note))

    def types(self, module):
        """Of the module's convolution and linear layer, and of conv2d."""
        with (
            mock.patch.object(
                calls.Launcher, "__call__", autospec=True, side_effect=calls.Launcher.__call__
            ) as kernels,
            mock.patch.object(EngineCall, "__call__", autospec=True, side_effect=EngineCall.__call__) as engines,
        ):
            module(self.x), convtune.conv2d(self.x, self.model.a.weight, db=None)
        flags = " ".join(self.flags[engines.call_args.args[0].engine])
        exact = flags.partition("--no-tf32=")[2].partition(" ")[0].split(",")
        launched = [call.args[0].call for call in kernels.call_args_list]
        of_module = ["f32" if kind in exact else "tf32" for kind in ("conv", "gemm")]
        return of_module + [call.problem["dtype"] for call in launched if not call.auxiliary]

    def test_every_switch_is_read_at_each_call(self):
        module, backends = optimize(self.model, self.x), torch.backends
        self.assertEqual(self.types(module), ["f32", "f32", "f32"])
        allow_tf32(True, False)
        self.assertEqual(self.types(module), ["tf32", "f32", "tf32"])
        torch.set_float32_matmul_precision("high")
        self.assertEqual(self.types(module), ["tf32", "tf32", "tf32"])
        with mock.patch.dict("os.environ", NVIDIA_TF32_OVERRIDE="0"):
            self.assertEqual(self.types(module), ["f32", "f32", "f32"])
        backends.cudnn.conv.fp32_precision = "ieee"
        self.assertEqual(self.types(module), ["f32", "tf32", "f32"])
        self.assertEqual(self.types(optimize(self.model, self.x)), ["f32", "tf32", "f32"])
        backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision = "none", "ieee"
        with backends.flags(fp32_precision="tf32"):
            self.assertEqual(self.types(module), ["tf32", "f32", "tf32"])

    def test_a_gpu_without_tf32_uses_f32(self):
        allow_tf32(True, True)
        with mock.patch.object(gpu, "is_ampere_or_later", return_value=False):
            self.assertEqual(self.types(optimize(self.model, self.x)), ["f32", "f32", "f32"])
