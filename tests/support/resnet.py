"""ResNet-18 (He et al., 2016) without its classifier, as a user would bring it."""

from torch import nn


def _normalised(inputs, outputs, size, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class _Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(
            _normalised(inputs, outputs, 3, stride), nn.ReLU(), _normalised(outputs, outputs, 3, 1)
        )
        self.skip = nn.Identity() if stride == 1 else _normalised(inputs, outputs, 1, stride)

    def forward(self, x):
        return (self.body(x) + self.skip(x)).relu()


class ResNet18(nn.Sequential):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(_normalised(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        for index, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], start=1):
            layer = nn.Sequential(_Block(inputs, outputs, outputs // inputs), _Block(outputs, outputs, 1))
            self.add_module(f"layer{index}", layer)
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
