"""Six networks with the sizes of well-known ones that torchvision lacks. `c` counts channels, and `f` filters."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional


def _unit(c: int, f: int, k: int = 1, stride: int = 1, activation: type[nn.Module] = nn.SiLU) -> nn.Module:
    return nn.Sequential(nn.Conv2d(c, f, k, stride, k // 2, bias=False), nn.BatchNorm2d(f), activation())


def _conv(c: int, f: int) -> nn.Module:
    return nn.Conv2d(c, f, 3, 1, 1)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return x + branch


class DampedResidual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return x + 0.2 * branch


class SplitStage(nn.Module):
    """Half of the channels pass through a chain of blocks, and every step's result is concatenated."""

    def __init__(self, c: int, f: int, depth: int, skip: bool = True) -> None:
        super().__init__()
        half, block = f // 2, Residual if skip else nn.Sequential
        self.enter, self.leave = _unit(c, f), _unit((2 + depth) * half, f)
        self.blocks = nn.ModuleList(block(_unit(half, half, 3), _unit(half, half, 3)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        result: Tensor = self.leave(torch.cat(parts, 1))
        return result


class Detector(nn.Module):
    """A one-stage detector with the widths and depths of YOLOv8-s, up to the scores and box distances."""

    bins: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.stem = _unit(3, 32, 3, 2)
        self.down = nn.ModuleList(
            nn.Sequential(_unit(c, 2 * c, 3, 2), SplitStage(2 * c, 2 * c, depth))
            for c, depth in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.widen = _unit(512, 256), _unit(1024, 512)
        widths = ((768, 256), (384, 128), (384, 256), (768, 512))
        self.neck = nn.ModuleList(SplitStage(c, f, 1, skip=False) for c, f in widths)
        self.reduce = nn.ModuleList(_unit(c, c, 3, 2) for c in (128, 256))
        self.boxes, self.scores = (
            nn.ModuleList(nn.Sequential(_unit(c, f, 3), _unit(f, f, 3), nn.Conv2d(f, out, 1)) for c in (128, 256, 512))
            for f, out in ((64, 64), (128, 80))
        )
        self.register_buffer("bins", torch.arange(16.0).view(16, 1))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        levels = [self.stem(x)]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        pools = [self.narrow(levels[4])]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        top = self.widen(torch.cat(pools, 1))
        middle = self.neck[0](torch.cat([functional.interpolate(top, scale_factor=2), levels[3]], 1))
        maps = [self.neck[1](torch.cat([functional.interpolate(middle, scale_factor=2), levels[2]], 1))]
        for i, side in enumerate((middle, top)):
            maps.append(self.neck[2 + i](torch.cat([self.reduce[i](maps[-1]), side], 1)))
        boxes, scores = (
            torch.cat([head(maps[i]).flatten(2) for i, head in enumerate(heads)], 2)
            for heads in (self.boxes, self.scores)
        )
        return (boxes.unflatten(1, (4, 16)).softmax(2) * self.bins).sum(2), scores.sigmoid()


class NormBlock(nn.Module):
    def __init__(self, c: int, f: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.GroupNorm(32, c), nn.SiLU(), _conv(c, f), nn.GroupNorm(32, f), nn.SiLU(), _conv(f, f)
        )
        self.skip = nn.Identity() if c == f else nn.Conv2d(c, f, 1)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.skip(x) + self.body(x)
        return result


class Attention(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.GroupNorm(32, c), nn.Linear(c, 3 * c), nn.Linear(c, c)

    def forward(self, x: Tensor) -> Tensor:
        mixed = functional.scaled_dot_product_attention(*self.qkv(self.norm(x).flatten(2).mT)[:, None].chunk(3, -1))
        result: Tensor = x + self.out(mixed[:, 0]).mT.reshape(x.shape)
        return result


def _vae_decoder() -> nn.Module:
    """The sizes of Stable Diffusion's decoder: 4 latent channels to an image eight times as large."""
    layers = [_conv(4, 512), NormBlock(512, 512), Attention(512), NormBlock(512, 512)]
    for c, f in ((512, 512), (512, 512), (512, 256), (256, 128)):
        layers += [NormBlock(c, f), NormBlock(f, f), NormBlock(f, f)]
        layers += [nn.Upsample(scale_factor=2), _conv(f, f)] if f > 128 else []
    return nn.Sequential(*layers, nn.GroupNorm(32, 128), nn.SiLU(), _conv(128, 3))


class UNet(nn.Module):
    """One level of a segmentation network. It holds the levels below it."""

    def __init__(self, c: int, f: int) -> None:
        super().__init__()
        self.before, self.is_lowest = self._pair(c, f), f == 512
        if not self.is_lowest:
            self.below = nn.Sequential(nn.MaxPool2d(2), UNet(f, 2 * f), nn.ConvTranspose2d(2 * f, f, 2, 2))
            self.after = self._pair(2 * f, f)

    @staticmethod
    def _pair(c: int, f: int) -> nn.Module:
        return nn.Sequential(_unit(c, f, 3, activation=nn.ReLU), _unit(f, f, 3, activation=nn.ReLU))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.before(x)
        if not self.is_lowest:
            y = self.after(torch.cat([y, self.below(y)], 1))
        return y


class DenseBlock(nn.Module):
    """Each convolution reads the concatenation of the input and all earlier results."""

    def __init__(self, c: int = 64, growth: int = 32) -> None:
        super().__init__()
        self.grow = nn.ModuleList(_conv(c + i * growth, growth) for i in range(4))
        self.leave = _conv(c + 4 * growth, c)

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for conv in self.grow:
            parts.append(functional.leaky_relu(conv(torch.cat(parts, 1)), 0.2))
        result: Tensor = x + 0.2 * self.leave(torch.cat(parts, 1))
        return result


def _upscaler() -> nn.Module:
    """Four-fold super-resolution with the widths of ESRGAN, and 6 of its 23 groups."""
    trunk = Residual(*(DampedResidual(*(DenseBlock() for _ in range(3))) for _ in range(6)), _conv(64, 64))
    larger = [layer for _ in range(2) for layer in (nn.Upsample(scale_factor=2), _conv(64, 64), nn.LeakyReLU(0.2))]
    return nn.Sequential(_conv(3, 64), trunk, *larger, _conv(64, 64), nn.LeakyReLU(0.2), _conv(64, 3))


class Receptive(nn.Module):
    """The mean of three residual chains with different filter lengths."""

    def __init__(self, c: int) -> None:
        super().__init__()

        def step(k: int, dilation: int) -> nn.Module:
            dilated = nn.Conv1d(c, c, k, 1, dilation * (k // 2), dilation)
            return Residual(nn.LeakyReLU(0.1), dilated, nn.LeakyReLU(0.1), nn.Conv1d(c, c, k, 1, k // 2))

        self.chains = nn.ModuleList(nn.Sequential(*(step(k, dilation) for dilation in (1, 3, 5))) for k in (3, 7, 11))

    def forward(self, x: Tensor) -> Tensor:
        first, second, third = (chain(x) for chain in self.chains)
        result: Tensor = (first + second + third) / 3
        return result


def _vocoder() -> nn.Module:
    """The sizes of HiFi-GAN V1: 80 mel bands to 256 samples a frame."""
    layers: list[nn.Module] = [nn.Conv1d(80, 512, 7, 1, 3)]
    for c, stride in ((512, 8), (256, 8), (128, 2), (64, 2)):
        layers += [nn.LeakyReLU(0.1), nn.ConvTranspose1d(c, c // 2, 2 * stride, stride, stride // 2), Receptive(c // 2)]
    return nn.Sequential(*layers, nn.LeakyReLU(), nn.Conv1d(32, 1, 7, 1, 3), nn.Tanh())


class CausalUnit(nn.Module):
    """RMS norm over the channels, SiLU, and a 3D convolution that sees no later frame."""

    def __init__(self, c: int, f: int) -> None:
        super().__init__()
        self.gamma, self.conv = nn.Parameter(torch.ones(c, 1, 1, 1)), nn.Conv3d(c, f, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.silu(functional.normalize(x, dim=1) * x.shape[1] ** 0.5 * self.gamma)
        result: Tensor = self.conv(functional.pad(x, (1, 1, 1, 1, 2, 0)))
        return result


def _video_decoder() -> nn.Module:
    """The widths of a video diffusion model's decoder: 16 latent channels to 4 times the frames, 8 times as large."""

    def blocks(c: int) -> list[nn.Module]:
        return [Residual(CausalUnit(c, c), CausalUnit(c, c)) for _ in range(2)]

    layers = [nn.Conv3d(16, 384, 1), *blocks(384)]
    for c, f, frames in ((384, 384, 2), (384, 192, 2), (192, 96, 1)):
        layers += [nn.Upsample(scale_factor=(frames, 2, 2)), nn.Conv3d(c, f, (1, 3, 3), 1, (0, 1, 1)), *blocks(f)]
    return nn.Sequential(*layers, CausalUnit(96, 3))


def _with_small_biases(model: nn.Module) -> nn.Module:
    """Without norms, PyTorch's initial biases would drown the input."""
    for name, parameter in model.named_parameters():
        parameter.data.mul_(0.1 if name.endswith("bias") else 1.7)
    return model


ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "detector": Detector,
    "unet": lambda: nn.Sequential(UNet(3, 32), nn.Conv2d(32, 2, 1)),
    "vae_decoder": _vae_decoder,
    "upscaler": lambda: _with_small_biases(_upscaler()),
    "vocoder": lambda: _with_small_biases(_vocoder()),
    "video_decoder": lambda: _with_small_biases(_video_decoder()),
}
