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

from trpo.optim.autodiff import FirstOrderConvolutions, is_differentiable, pull_back

Outputs = Sequence[Tensor]
Product = Callable[[Tensor], Tensor]
Metric = Callable[[Outputs], Callable[[Outputs], Outputs]]
"""Given the outputs, returns the map t -> M t, with M divided by the number of rows."""


class Linearisation:
    """The Jacobian of `forward` at `params`, as products. The model runs once, here.

    u -> J^T u is linear in u, so differentiating its graph in u gives J v. Either product is one
    backward pass over a retained graph, and needs no second derivative.
    """

    @torch.enable_grad()
    def __init__(self, forward: Callable[[Tensor], Tensor | Outputs], params: Tensor) -> None:
        self._params = params = params.detach().requires_grad_()
        # The fused attention kernels have no differentiable backward pass.
        with FirstOrderConvolutions(), sdpa_kernel(SDPBackend.MATH):
            result = forward(params)
        outputs = [result] if isinstance(result, Tensor) else result
        self._outputs = outputs
        self.outputs = [output.detach() for output in outputs]
        self._probes: Outputs = []
        self._transposed: Outputs = []

    def pull_back(self, cotangents: Outputs, records: bool = True) -> Tensor:
        """J^T u. The first call that `records` also keeps the graph that `push_forward` needs."""
        if self._transposed or not records:
            return pull_back(self._outputs, cotangents, [self._params], retain_graph=True)[0]
        self._probes = [cotangent.detach().requires_grad_() for cotangent in cotangents]
        self._transposed = pull_back(self._outputs, self._probes, [self._params], retain_graph=True, create_graph=True)
        return self._transposed[0].detach()

    def push_forward(self, vector: Tensor) -> Outputs:
        """J v, after a first `pull_back`."""
        return pull_back(self._transposed, [vector], self._probes, retain_graph=True)

    def fisher(self, metric: Metric) -> Product:
        if not self._transposed:
            self.pull_back(list(map(torch.zeros_like, self.outputs)))
        if not is_differentiable(self._transposed[0]):
            raise NotImplementedError("the derivative of a once_differentiable function is not implemented")
        apply_metric = metric(self.outputs)
        return lambda vector: self.pull_back(apply_metric(self.push_forward(vector)))


def fisher_product(forward: Callable[[Tensor], Tensor | Outputs], params: Tensor, metric: Metric) -> Product:
    """The map v -> F v at `params`, where `forward(params)` gives the distribution's parameters."""
    return Linearisation(forward, params).fisher(metric)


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
