"""Optimisers for any function or model. The trainer uses these very functions; none of them knows of RL."""

from trpo.optim.adam import AdamState, adam_step
from trpo.optim.batches import minibatches
from trpo.optim.conjugate_gradient import Solution, cg, solve_cg
from trpo.optim.constrained import ConstrainedStep, constrained_step
from trpo.optim.descent import gradient_descent, momentum, momentum_step, nesterov, nesterov_step, plain_step
from trpo.optim.fisher import fisher_product, kl_metric
from trpo.optim.flat import as_function, get_params, set_params
from trpo.optim.loop import Result
from trpo.optim.natural import NaturalStep, natural_step
from trpo.optim.natural_descent import natural_gradient, stochastic_natural_gradient
from trpo.optim.trust_region import Step, line_search, trust_region_step
from trpo.optim.variational import mixture, regression
from trpo.optim.variational.svi import svi, svi_rate

__all__ = [
    "AdamState",
    "ConstrainedStep",
    "NaturalStep",
    "Result",
    "Solution",
    "Step",
    "adam_step",
    "as_function",
    "cg",
    "constrained_step",
    "fisher_product",
    "get_params",
    "gradient_descent",
    "kl_metric",
    "line_search",
    "minibatches",
    "mixture",
    "momentum",
    "momentum_step",
    "natural_gradient",
    "natural_step",
    "nesterov",
    "nesterov_step",
    "plain_step",
    "regression",
    "set_params",
    "solve_cg",
    "stochastic_natural_gradient",
    "svi",
    "svi_rate",
    "trust_region_step",
]
