"""MobileNetV4-Conv-Small (Qin et al., 2024, arXiv:2404.10518), with the tensor names of timm's weights."""

from collections import OrderedDict

from torch import Tensor, nn

# Each block: the kernels of its first and its middle depthwise convolution, then its inner channels.
_STRIDE_16 = [(5, 5, 192), (0, 3, 192), (0, 3, 192), (0, 3, 192), (0, 3, 192), (3, 0, 384)]
_STRIDE_32 = [(3, 3, 576), (5, 5, 512), (0, 5, 512), (0, 5, 384), (0, 3, 512), (0, 3, 512)]


class MobileNetV4(nn.Module):
    """Gives its feature maps at strides 4, 8, 16 and 32."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = nn.Conv2d(3, 32, 3, 2, 1, bias=False), nn.BatchNorm2d(32)
        self.blocks = nn.ModuleList(
            [
                nn.Sequential(_conv(32, 32, 3, 2, norm="bn1"), _conv(32, 32, 1, norm="bn1")),
                nn.Sequential(_conv(32, 96, 3, 2, norm="bn1"), _conv(96, 64, 1, norm="bn1")),
                _stage(64, 96, _STRIDE_16),
                _stage(96, 128, _STRIDE_32),
            ]
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.bn1(self.conv_stem(images)).relu()]
        for stage in self.blocks:
            maps.append(stage(maps[-1]))
        return maps[1:]


class _InvertedBottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, start: int, middle: int, inner: int, stride: int) -> None:
        super().__init__()
        self.dw_start = _conv(inputs, inputs, start, groups=inputs, relu=False) if start else nn.Identity()
        self.pw_exp = _conv(inputs, inner, 1)
        self.dw_mid = _conv(inner, inner, middle, stride, groups=inner) if middle else nn.Identity()
        self.pw_proj = _conv(inner, outputs, 1, relu=False)
        self._is_residual = stride == 1

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.pw_proj(self.dw_mid(self.pw_exp(self.dw_start(x))))
        return x + y if self._is_residual else y


def _stage(inputs: int, outputs: int, blocks: list[tuple[int, int, int]]) -> nn.Module:
    first, *rest = blocks
    return nn.Sequential(
        _InvertedBottleneck(inputs, outputs, *first, stride=2),
        *(_InvertedBottleneck(outputs, outputs, *block, stride=1) for block in rest),
    )


def _conv(
    inputs: int,
    outputs: int,
    kernel: int,
    stride: int = 1,
    groups: int = 1,
    relu: bool = True,
    norm: str = "bn",
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    activation = nn.ReLU() if relu else nn.Identity()
    return nn.Sequential(OrderedDict([("conv", conv), (norm, nn.BatchNorm2d(outputs)), ("act", activation)]))
