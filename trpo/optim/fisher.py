"""Fisher-vector products, F v = J^T M J v, for any differentiable model of a distribution.

J is the Jacobian of the distribution's parameters (the model's outputs) in the model's parameters,
and M is the distribution's own Fisher matrix, which this module calls its metric.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.autograd import grad
from torch.distributions import Distribution, kl_divergence
from torch.nn.attention import SDPBackend, sdpa_kernel

from trpo.optim.autodiff import FirstOrderConvolutions, pull_back

Outputs = Sequence[Tensor]
Product = Callable[[Tensor], Tensor]
Metric = Callable[[Outputs], Callable[[Outputs], Outputs]]
"""Given the outputs, returns the map t -> M t, with M divided by the number of rows."""


@torch.enable_grad()
def fisher_product(forward: Callable[[Tensor], Tensor | Outputs], params: Tensor, metric: Metric) -> Product:
    """The map v -> F v at `params`, where `forward(params)` gives the distribution's parameters.

    The model runs once, here. u -> J^T u is linear in u, so differentiating its graph in u gives
    J v: each product is two backward passes over retained graphs, and needs no second derivative.
    """
    params = params.detach().requires_grad_()
    # The fused attention kernels have no differentiable backward pass.
    with FirstOrderConvolutions(), sdpa_kernel(SDPBackend.MATH):
        result = forward(params)
    outputs = [result] if isinstance(result, Tensor) else list(result)
    # A constant output, such as a fixed standard deviation, is given a Jacobian of zero.
    outputs = [output if output.requires_grad else output + 0 * params[0] for output in outputs]
    probes = [torch.zeros_like(output, requires_grad=True) for output in outputs]
    transposed = pull_back(outputs, probes, [params], retain_graph=True, create_graph=True)
    apply_metric = metric([output.detach() for output in outputs])

    def product(vector: Tensor) -> Tensor:
        tangents = pull_back(transposed, [vector], probes, retain_graph=True)
        return pull_back(outputs, apply_metric(tangents), [params], retain_graph=True)[0]

    return product


def kl_metric(family: Callable[..., Distribution]) -> Metric:
    """The metric of any `torch.distributions` family: the Hessian of its mean KL at equal arguments.

    `family(*outputs)` builds the distribution. The KL is averaged over the first axis and summed
    over the others.
    """

    @torch.enable_grad()
    def metric(outputs: Outputs) -> Callable[[Outputs], Outputs]:
        moved = [output.clone().requires_grad_() for output in outputs]
        kl = torch.atleast_1d(kl_divergence(family(*outputs), family(*moved)))
        slopes = grad(kl.sum() / len(kl), moved, create_graph=True, materialize_grads=True)
        return lambda tangents: grad(slopes, moved, tangents, retain_graph=True, materialize_grads=True)

    return metric
