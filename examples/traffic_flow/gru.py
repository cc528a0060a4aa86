"""The EPC and every unit must be able to import this file."""

import torch
from torch import nn


class SpeedGru(nn.Module):
    """N×steps speeds from −1 to 1 in, N×width features out."""

    def __init__(self, width=32):
        super().__init__()
        self.gru = nn.GRU(2, width, batch_first=True)

    def forward(self, speeds):
        from_now = 4 * (speeds - speeds[:, -1:])  # small beside the speeds, and yet most of the signal
        states, _ = self.gru(torch.stack([speeds, from_now], dim=2))
        return states[:, -1]
