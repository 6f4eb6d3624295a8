import numpy as np
import pytest
import torch

from trpo.optim import minibatches


def test_each_epoch_has_every_row_once_in_a_new_order():
    batches = list(minibatches(np.arange(10), -torch.arange(10), size=4, epochs=2))
    assert [len(rows) for rows, _ in batches] == [4, 4, 2, 4, 4, 2]
    assert all(rows.tolist() == (-negated).tolist() for rows, negated in batches)
    first, second = np.concatenate([rows for rows, _ in batches]).reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_the_seed_sets_the_order():
    orders = [next(minibatches(np.arange(10), size=10, seed=seed))[0].tolist() for seed in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]


@pytest.mark.parametrize(("lengths", "size"), [([3, 4], 2), ([], 2), ([0], 2), ([3], 0)])
def test_bad_input_is_refused_before_the_first_batch(lengths, size):
    with pytest.raises(ValueError, match="got"):
        minibatches(*map(np.zeros, lengths), size=size)
