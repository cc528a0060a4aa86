"""EfficientNet-Lite0 (Tan and Le, 2019, arXiv:1905.11946), with the tensor names of timm's weights."""

from torch import Tensor, nn
from torch.nn import functional

# Each stage: its channels, blocks, kernel and stride. The last, of 320 channels, is left out.
_STAGES = [(24, 2, 3, 2), (40, 2, 5, 2), (80, 3, 3, 2), (112, 3, 5, 1), (192, 4, 5, 2)]
_EXPANSION = 6


class EfficientNetLite(nn.Module):
    """Gives its feature maps at strides 4, 8, 16 and 32."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = nn.Conv2d(3, 32, 3, 2, 1, bias=False), nn.BatchNorm2d(32)
        self.blocks = nn.ModuleList([nn.Sequential(_Separable(32, 16))])
        inputs = 16
        for outputs, blocks, kernel, stride in _STAGES:
            rest = (_InvertedResidual(outputs, outputs, kernel, 1) for _ in range(blocks - 1))
            self.blocks.append(nn.Sequential(_InvertedResidual(inputs, outputs, kernel, stride), *rest))
            inputs = outputs

    def forward(self, images: Tensor) -> list[Tensor]:
        x, last_of_size = functional.relu6(self.bn1(self.conv_stem(images))), []
        for stage in self.blocks:
            x = stage(x)
            last_of_size.append(x)
        return [last_of_size[stage] for stage in (1, 2, 4, 5)]


class _Separable(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv_dw, self.bn1 = _depthwise(inputs, 3, 1), nn.BatchNorm2d(inputs)
        self.conv_pw, self.bn2 = nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv_pw(functional.relu6(self.bn1(self.conv_dw(x)))))
        return y


class _InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__()
        inner = _EXPANSION * inputs
        self.conv_pw, self.bn1 = nn.Conv2d(inputs, inner, 1, bias=False), nn.BatchNorm2d(inner)
        self.conv_dw, self.bn2 = _depthwise(inner, kernel, stride), nn.BatchNorm2d(inner)
        self.conv_pwl, self.bn3 = nn.Conv2d(inner, outputs, 1, bias=False), nn.BatchNorm2d(outputs)
        self._is_residual = inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        wide = functional.relu6(self.bn1(self.conv_pw(x)))
        y: Tensor = self.bn3(self.conv_pwl(functional.relu6(self.bn2(self.conv_dw(wide)))))
        return x + y if self._is_residual else y


def _depthwise(channels: int, kernel: int, stride: int) -> nn.Module:
    return nn.Conv2d(channels, channels, kernel, stride, kernel // 2, groups=channels, bias=False)
