"""Ranks that each keep their own rows."""

import copy

import pytest
import torch

from tests.rules.test_critic_fit import new_fit, values
from tests.rules.test_objective import MIXED, ROWS, problem, step_of
from tests.support import critic_batch, last_update, same_weights
from tests.team.test_collectives import on_every_rank, on_loopback  # noqa: F401
from tests.toys import Seek
from trpo.experience.trees import select
from trpo.optim import get_params
from trpo.rules.chunks import Chunking
from trpo.rules.objective import Objective
from trpo.team.ranks import ALONE

SHARES = [slice(0, 1), slice(1, 17), slice(17, ROWS)]


@pytest.mark.parametrize(
    ("algo", "settings", "excess"),
    [
        ("trpo", {}, []),
        ("trpo", {}, [0.02, -0.01]),
        ("nesterov", {"lr": 0.1}, []),
        ("ppo", {"lr": 0.01, "epochs": 3, "minibatch": ROWS}, []),
    ],
)
def test_the_step_of_ranks_with_unequal_shares_is_that_of_one(algo, settings, excess):
    policy, batch = problem(MIXED, masked=True)
    batch = batch._replace(advantages=torch.randn(1, ROWS, 1 + len(excess)).double())

    def step(own, team):
        options = {"max_kl": 0.05, "excess": excess, "entropy_bonus": 0.1, "team": team}
        return step_of(Objective(copy.deepcopy(policy), own, Chunking(7, 1), **options), algo, **settings)

    alone = step(batch, ALONE)
    assert alone.outcome == "accepted"
    for shared in on_every_rank(3, lambda team: step(select(batch, SHARES[team.rank]), team)):
        torch.testing.assert_close(shared.params, alone.params, atol=1e-8, rtol=0)
        assert (shared.kl, shared.gain) == pytest.approx((alone.kl, alone.gain))


def test_ranks_that_see_different_states_fit_one_critic():
    fits = [new_fit(epochs=40, minibatch=32) for _ in range(3)]
    observations = torch.randn(384, 2)
    observations = observations[observations[:, 1].argsort()]
    targets, shares = 1000 + 50 * observations.sum(1), [slice(0, 64), slice(64, 256), slice(256, None)]
    batches = [critic_batch(observations[share], targets[share]) for share in shares]
    on_every_rank(3, lambda team: fits[team.rank].fit(batches[team.rank], team=team))
    assert all(get_params(fit.critic).equal(get_params(fits[0].critic)) for fit in fits)
    assert float(fits[0].critic.targets.moments.mean) == pytest.approx(float(targets.mean()))
    assert (values(fits[0], observations) - targets).abs().mean() < 0.05 * targets.std()


def test_workers_with_a_large_update_share_it_and_learn():
    large = {"hidden": [400, 400], "activation": "relu"}
    settings = {"workers": 3, "num_envs": 4, "batch_steps": 640, "total_steps": 640 * 5, "algo": {"cg_iters": 4}}
    first, again = (last_update(Seek, policy=large, **settings) for _ in range(2))
    assert first.state["past"]["states"]["valid"].numel() == 640 // 4 // 2  # only its own env's
    assert first.policy.network.encoder.normaliser.rows == 640 * 5
    assert first.metrics["episode/return"] > 0.6 * last_update(Seek, total_steps=128).metrics["episode/return"]
    assert same_weights(first.policy, again.policy)
