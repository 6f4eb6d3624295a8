import itertools
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special, stats

from trpo.optim import minibatches, mixture, regression, svi, svi_rate

CENTRES, WEIGHTS, STD, PRIOR_STD = np.array([[-1.5, 0.0], [1.5, 0.0], [0.0, 2.0]]), [0.5, 0.3, 0.2], 0.9, 5.0


def test_schedule():
    assert svi_rate(1, 0, 0.7) == 1
    assert svi_rate(10, 6, 0.75) == pytest.approx(1 / 8)


@pytest.mark.parametrize("bad", [{"forgetting": 0.5}, {"forgetting": 1.1}, {"delay": -1}, {"data_size": 0}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        svi(lambda natural, x: x.sum(), 0.0, [np.ones(2)], **{"data_size": 10, **bad})


def test_a_worked_step_of_a_model_of_ones_own():
    def heads_and_tails(natural, tosses):
        return [tosses.sum(), (1 - tosses).sum()]

    result = svi(heads_and_tails, np.ones(2), [np.array([1, 1, 1, 0])], 100, delay=3, forgetting=1)
    assert_allclose(result.x, 0.75 * np.ones(2) + 0.25 * np.array([76, 26]))


def test_keeps_no_batches_of_an_endless_stream():
    references, alive = [], []

    def stream():
        while True:
            points = torch.randn(10, 2, dtype=torch.float64, requires_grad=True)
            references.append(weakref.ref(points))
            alive.append(sum(reference() is not None for reference in references))
            yield points

    svi(mixture.statistics, mixture.prior(3, 2), stream(), 10**9, steps=50)
    assert len(alive) == 50
    assert max(alive) <= 2


@pytest.mark.parametrize(
    ("forgetting", "epochs", "tolerance"), [(1.0, 1, 1e-10), (0.7, 30, 0.01)], ids=["average", "forgetful"]
)
def test_regression_reaches_the_exact_posterior(forgetting, epochs, tolerance):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 3))
    y = x @ [1, -2, 3] + 0.5 * random.normal(size=400)
    # Conditioning the joint Gaussian of w and y: a route that shares no algebra with natural parameters.
    gain = 0.04 * x.T @ np.linalg.inv(0.04 * x @ x.T + 0.25 * np.eye(400))
    mean, covariance = gain @ y, 0.04 * (np.eye(3) - gain @ x)

    statistics, prior = partial(regression.statistics, noise_std=0.5), regression.prior(3, prior_std=0.2)
    result = svi(statistics, prior, minibatches(x, y, size=50, epochs=epochs), 400, forgetting=forgetting)
    posterior = regression.posterior(result.x)
    assert_allclose(posterior.mean, mean, atol=tolerance, rtol=0)
    assert_allclose(posterior.covariance_matrix, covariance, atol=3 * tolerance * covariance.max(), rtol=0)


def mixture_points(count, seed=0):
    random = np.random.default_rng(seed)
    return CENTRES[random.choice(3, count, p=WEIGHTS)] + STD * random.normal(size=(count, 2))


def coordinate_ascent(points):
    """Textbook updates in means and variances, from the first three points. Yields the ELBO of each pass."""
    assigned, seen = np.eye(3), points[:3]
    while True:
        counts = assigned.sum(axis=0)
        alpha, variances = 1 + counts, 1 / (PRIOR_STD**-2 + counts / STD**2)
        means = variances[:, None] * (assigned.T @ seen) / STD**2
        log_weights = special.digamma(alpha) - special.digamma(alpha.sum())
        log_joint = log_weights + stats.norm.logpdf(points[:, None], means, STD).sum(2) - variances / STD**2
        assigned, seen = special.softmax(log_joint, axis=1), points
        log_prior = special.gammaln(3) + stats.norm.logpdf(means, 0, PRIOR_STD).sum()
        log_prior -= variances.sum() / PRIOR_STD**2
        entropy = stats.dirichlet.entropy(alpha) + 2 * stats.norm.entropy(0, variances**0.5).sum()
        yield (assigned * log_joint).sum() + log_prior + entropy + special.entr(assigned).sum()


def test_mixture_updates_and_elbo_are_those_of_coordinate_ascent():
    points, prior = mixture_points(100), mixture.prior(3, 2, PRIOR_STD)
    natural = mixture.start(prior, points[:3], STD)
    for expected in itertools.islice(coordinate_ascent(points), 5):
        assert mixture.elbo(natural, prior, points, STD) == pytest.approx(expected, rel=1e-10)
        natural = prior + mixture.statistics(natural, points, STD)


@pytest.mark.parametrize("seed", range(3))
def test_mixture_reaches_the_elbo_of_coordinate_ascent_in_half_the_passes(seed):
    points, prior = mixture_points(20_000, seed), mixture.prior(3, 2, PRIOR_STD)
    elbos = np.fromiter(coordinate_ascent(points), float, count=60)
    assert elbos[-1] - elbos[-2] < 0.01
    target = elbos[-1] - 1e-3 * len(points)
    passes = np.argmax(elbos > target)

    statistics, start = partial(mixture.statistics, std=STD), mixture.start(prior, points[:3], STD)
    batches = minibatches(points, size=100, epochs=passes // 2)
    result = svi(statistics, prior, batches, len(points), start=start, forgetting=0.6)
    assert mixture.elbo(result.x, prior, points, STD) > target


def test_data_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"inputs must have shape \(rows, 3\)"):
        regression.statistics(regression.prior(3), np.ones((5, 2)), np.ones(5))
    with pytest.raises(ValueError, match=r"points must have shape \(rows, 1\)"):
        mixture.statistics(mixture.prior(3, 1), np.ones(5))
    with pytest.raises(ValueError, match="a point for each of the 3"):
        mixture.start(mixture.prior(3, 1), np.ones((1, 1)))
    with pytest.raises(ValueError, match="no rows"):
        svi(mixture.statistics, mixture.prior(3, 1), [np.ones((0, 1))], 10)
