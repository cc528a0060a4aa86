"""The EPC and every unit must be able to import this file."""

from torch import nn


class PointNet(nn.Module):
    """N×points×4 in, N×features out. The maximum over the points makes their order count for nothing."""

    def __init__(self, features=64):
        super().__init__()
        self.each_point = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 64), nn.ReLU())
        self.whole = nn.Sequential(nn.Linear(64, features), nn.LayerNorm(features))

    def forward(self, points):
        return self.whole(self.each_point(points).amax(dim=1))
