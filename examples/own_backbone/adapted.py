"""A pretrained backbone with a small trained adapter after each of its last two stages."""

from torch import Tensor, nn

from fleetlearn.backbones.mobilenet import MobileNetV4


class Adapter(nn.Module):
    """It starts as the identity, so the pretrained features are whole at first."""

    def __init__(self, channels: int, rank: int) -> None:
        super().__init__()
        self.down, self.up = nn.Conv2d(channels, rank, 3, padding=1), nn.Conv2d(rank, channels, 1, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.up(self.down(x).relu())
        return x + change


class Adapted(MobileNetV4):
    def __init__(self, rank: int = 8) -> None:
        super().__init__()
        self.blocks[2].add_module("adapter", Adapter(96, rank))
        self.blocks[3].add_module("adapter", Adapter(128, rank))
