import numpy as np
import pytest
import torch

from tests.support import new_policy, open_envs
from tests.toys import Counter
from trpo.experience import costs
from trpo.experience.rollout import Collector


def table(*rows):
    return torch.tensor(rows, dtype=torch.float64)


def test_a_hand_worked_life_table():
    # Half of the episodes end with their first step, and the rest with their third.
    length, totals = costs.episode_totals(table([4, 2, 4, 0], [2, 0, 6, 0], [1, 1, 10, -2]), None)
    assert (length, totals.tolist()) == (2, [1 + 3 / 2 + 10 / 2, -1])


def test_ages_not_yet_reached_count_as_average_up_to_the_time_limit():
    assert [each.item() for each in costs.episode_totals(table([2, 0, 2], [2, 0, 6]), 10)] == [10, 20]


@pytest.mark.parametrize("steps", [3, 7, 40])
def test_a_cost_at_an_episodes_end_is_counted_once_by_batches_of_any_length(steps):
    class Billed(Counter):
        def step(self, action):
            *result, _ = super().step(action)
            return *result, {"bill": 5.0} if result[2] else {}

    envs = open_envs(lambda: Billed(length=20), 2)
    envs.watch_costs(["bill"])
    collector, ages = Collector(new_policy(Counter.observation_space, Counter.action_space), envs), costs.Ages(100)
    seen, estimates = table().view(0, 3), []
    for _ in range(120 // steps):
        rollout = collector.collect(2 * steps)
        seen = costs.including(seen, *ages.tables(rollout, [rollout.valid]))
        estimates.append([each.item() for each in costs.episode_totals(seen, None)])
    np.testing.assert_allclose(estimates[20 // steps :], [[20, 5]] * (len(estimates) - 20 // steps))


def test_a_change_seen_at_some_ages_is_partly_expected_of_the_others():
    seen = costs.including(table([1, 0, 1], [1, 1, 1]), table([1000, 0, 3000]))
    assert costs.episode_totals(seen, None)[1].item() == pytest.approx(3 + 2, abs=0.01)
