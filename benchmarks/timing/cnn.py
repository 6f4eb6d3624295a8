"""The convolutions that trpo uses on small images, for the peers."""

from torch import nn

FEATURES = 32 * 4 * 4  # Two strides of 2 over the synthetic env's 16 x 16 pixels.


def convolutions() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(inplace=True),
        nn.Flatten(),
    )
