"""What changes over a run, as functions of the steps taken so far."""

from torch import Tensor

from trpo.settings.schema import Config

_HOLDING_SHARE = 1 / 3
"""Held noise biases the gradient, so it is for the first part of a run only."""
_BOLD_HOLD, _GENTLE_STD = 3, 0.35
_WORTH_PAYING = 0.06
"""What a dimension's noise may cost, in standard deviations of the advantage for each factor of e."""
_NOISE_RATE, _LONGEST_MOVE = 0.5, 0.5
_LEAST_SHARE = 0.01
"""At the run's end. Early on there is less room: until a goal is found, all noise looks like waste."""


def max_kl(config: Config, steps: int) -> float:
    return config.algo.max_kl * (1 - (1 - config.algo.final_kl_fraction) * steps / config.total_steps)


def std(config: Config, steps: int) -> float | None:
    """None when the policy learns its own."""
    first, last = config.policy.std, config.policy.final_std
    return None if last is None else first * (last / first) ** (steps / config.total_steps)


def first_noise_share(config: Config) -> float:
    return min(_GENTLE_STD / config.policy.std, 1) if config.adapt_noise else 1


def noise_share(config: Config, steps: int, share: Tensor, slope: Tensor, is_bold: bool) -> Tensor:
    """The share of `std` that each dimension gets next: less while its noise plainly costs reward, else more."""
    if not config.adapt_noise:
        return share
    move = (_NOISE_RATE * (slope + _WORTH_PAYING)).nan_to_num().clamp(-_LONGEST_MOVE, _LONGEST_MOVE)
    least_at_first, progress = 1 if is_bold else first_noise_share(config), steps / config.total_steps
    return (share * move.exp()).clamp(least_at_first ** (1 - progress) * _LEAST_SHARE**progress, 1)


def noise_hold(config: Config, steps: int, is_bold: bool) -> float:
    at_first = config.noise_hold or (_BOLD_HOLD if is_bold else 1)
    return 1 + (at_first - 1) * max(1 - steps / (_HOLDING_SHARE * config.total_steps), 0)


def batch_steps(config: Config, steps: int, envs: int) -> int:
    """The real steps to ask for next. Envs step together, so up to `envs` - 1 more may come.

    The last batch is nearly as large as the others, as a small one would end the run on a noisy
    step. It is trimmed just enough that the run overshoots `total_steps` by less than a batch.
    """
    return min(config.batch_steps, config.total_steps - steps + config.batch_steps - envs)
