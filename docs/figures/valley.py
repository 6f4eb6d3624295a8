"""Draw docs/images/valley.png: each optimiser's path down one narrow least-squares valley.

python docs/figures/valley.py
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch import Tensor, nn
from torch.distributions import Normal

from trpo import optim

STEPS, BATCH = 30, 8
START = torch.tensor([-9.0, 1.5])

torch.manual_seed(0)
INPUTS = torch.randn(256, 2) * torch.tensor([1.0, 5.0])
TARGETS = 2 * torch.randn(256, 1)


def loss(weights: Tensor) -> Tensor:
    """Of one point, or of any array of points."""
    return (weights @ INPUTS.T - TARGETS[:, 0]).square().mean(dim=-1) / 2


def gradient(weights: Tensor, inputs: Tensor = INPUTS, targets: Tensor = TARGETS) -> Tensor:
    return inputs.T @ (inputs @ weights - targets[:, 0]) / len(inputs)


def gaussian() -> tuple[nn.Module, Callable[[Tensor], Normal]]:
    """A model and a family whose negative log-likelihood is `loss`, up to a constant."""
    layer = nn.Linear(2, 1, bias=False)
    optim.set_params(layer, START)
    return layer, partial(Normal, scale=1.0)


def paths() -> dict[str, Tensor]:
    batches = list(optim.minibatches(INPUTS, TARGETS, size=BATCH))
    hessian = INPUTS.T @ INPUTS / len(INPUTS)
    data = INPUTS, TARGETS
    methods = {
        "Gradient descent, lr 0.06": partial(optim.gradient_descent, gradient, START, 0.06),
        "Minibatch descent, lr 0.04": partial(optim.gradient_descent, gradient, START, 0.04, batches=batches),
        "Momentum, lr 0.04": partial(optim.momentum, gradient, START, 0.04),
        "Nesterov, lr 0.04": partial(optim.nesterov, gradient, START, 0.04),
        "Natural gradient, lr 0.2": partial(optim.natural_gradient, *gaussian(), *data, lr=0.2),
        "Stochastic natural gradient, lr 0.2": partial(optim.stochastic_natural_gradient, *gaussian(), batches, lr=0.2),
        "Natural gradient, max_kl 0.1": partial(optim.natural_gradient, *gaussian(), *data, max_kl=0.1),
        "Conjugate gradient": lambda steps, callback: optim.cg(
            hessian.mv, -gradient(START), len(START), lambda change: callback(START + change)
        ),
    }
    points = {name: [START] for name in methods}
    for name, method in methods.items():
        method(steps=STEPS, callback=points[name].append)
    return {name: torch.stack(path) for name, path in points.items()}


def main() -> None:
    best = torch.linalg.lstsq(INPUTS, TARGETS).solution[:, 0]
    grid = torch.meshgrid(torch.linspace(-10, 2, 200), torch.linspace(-2, 2, 100), indexing="xy")
    heights = (loss(torch.stack(grid, dim=-1)) - loss(best)).sqrt()
    figure, axes = plt.subplots(4, 2, figsize=(10, 8), layout="constrained")
    for panel, (name, path) in zip(axes.flat, paths().items(), strict=True):
        panel.contour(*grid, heights, levels=10, colors="0.8", linewidths=0.7)
        panel.plot(*path.T, ".-", linewidth=1, markersize=5)
        panel.plot(*best, "k+", markersize=10)
        panel.set(aspect="equal", xticks=[], yticks=[])
        panel.set_title(name, fontsize=10, loc="left")
    figure.savefig(Path(__file__).parents[1] / "images" / "valley.png", dpi=100)


if __name__ == "__main__":
    main()
