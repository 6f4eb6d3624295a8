import numpy as np
import pytest
import torch

from trpo.models.moments import Moments, Normaliser


@pytest.mark.parametrize("seed", range(10))
def test_any_split_of_the_data_gives_numpys_moments(seed):
    random = np.random.default_rng(seed)
    data = random.normal(size=(100, 3)) * 10.0 ** random.integers(-12, 12, 3)
    normaliser = Normaliser(3)
    normaliser.update(map(Moments.of, np.split(data, np.sort(random.choice(range(1, 100), 4, replace=False)))))
    np.testing.assert_allclose(normaliser(torch.from_numpy(data)), (data - data.mean(0)) / data.std(0), atol=1e-10)


def test_a_constant_reading_gives_zero():
    normaliser = Normaliser(1)
    normaliser.update([Moments.of(np.full((rows, 1), 0.1)) for rows in (3, 7, 11)])
    assert normaliser(torch.tensor([[0.1], [0.2]], dtype=torch.float64)).tolist() == [[0], [0]]


def test_a_reading_that_varies_less_than_min_std_is_divided_by_it():
    data = np.array([[1.0, 0.0, 7.0], [1.2, 8.0, 7.0]])  # spreads of 0.1, 4 and 0
    normaliser = Normaliser(3)
    normaliser.update([Moments.of(data)], min_std=0.5)
    np.testing.assert_allclose(normaliser(torch.from_numpy(data)), [[-0.2, -1, 0], [0.2, 1, 0]])
