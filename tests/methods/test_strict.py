"""The strict rules against dense formulas and planted centroids."""

import numpy as np
import pytest
from scipy import linalg, optimize, stats

from studyc.methods.causal import random_subspace
from studyc.methods.strict.accounts import CLOSED_TURNS, Account
from studyc.methods.strict.causal import StrictCausalRule, matched_coordinates, measure_harm
from studyc.methods.strict.centroids import Centroids
from studyc.methods.strict.likelihood import Likelihood
from studyc.methods.strict.ownership import StrictOwnershipRule, beyond_leaks, measure_survival
from studyc.methods.strict.shapes import StrictShapeRule, find_periods, name_shape
from tests.support import circle, orthonormal, rule

RULE = rule(StrictShapeRule)
UNEVEN = np.array([3.0, 4, 5, 7, 8, 9, 10, 13, 14, 15, 17, 18])


def centroids(features, positions, noise, seed=0, known=(), rank=12):
    rng = np.random.default_rng(seed)
    points = features @ orthonormal(rng, rank, features.shape[1]).T
    return Centroids.of(points + noise * rng.normal(size=points.shape), positions, known)


def verdict(data):
    naming = name_shape(data, RULE)
    return naming.shape, find_periods(naming, RULE)


def test_the_likelihood_is_that_of_the_contrasts_under_a_dense_gaussian():
    data, contrasts = centroids(circle(UNEVEN, 5), UNEVEN, 0.3), linalg.null_space(np.ones((1, 12)))
    t, apart = (UNEVEN - UNEVEN.mean()) / UNEVEN.std(), np.subtract.outer(UNEVEN, UNEVEN)

    def dense(line, turns, steady, drift):
        wave = np.cos(2 * np.pi * turns * apart / 16) * (steady + drift * np.outer(t, t))
        covariance = contrasts.T @ (np.eye(12) + line * np.outer(t, t) + wave) @ contrasts

        def loss(log_scale):
            normal = stats.multivariate_normal(cov=np.exp(log_scale) * covariance)
            return -normal.logpdf(data.points.T @ contrasts).mean()

        return -optimize.minimize_scalar(loss, bounds=(-15, 0), method="bounded").fun

    first, second = (0.7, 3.1, 2.0, 0.4), (0, 1, 0, 0)
    ours = [Likelihood(data, 1, np.array(each, dtype=float)).log for each in (first, second)]
    assert ours[0] - ours[1] == pytest.approx(dense(*first) - dense(*second), abs=1e-6)


def test_the_gradient_is_that_of_finite_differences():
    data, rng = centroids(circle(UNEVEN, 5), UNEVEN, 0.3), np.random.default_rng(0)
    at = np.array([*rng.random(data.n_trends), 3.1, 2, 0.4, 5.5, 0.3, 0.1])
    expected = optimize.approx_fprime(at, lambda x: Likelihood(data, data.n_trends, x).log, 1e-7)
    np.testing.assert_allclose(Likelihood(data, data.n_trends, at).gradient(), expected, atol=1e-4)


def test_the_scan_picks_the_frequency_that_whole_likelihoods_pick():
    data = centroids(np.column_stack([circle(UNEVEN, 3.7), UNEVEN / 4]), UNEVEN, 0.3)
    wave = Account(data, (2.0,)).next_wave(CLOSED_TURNS)
    grid = np.arange(1, 8.01, 0.125)
    logs = [Likelihood(data, 1, np.array([2, turns, wave.variance, 0])).log for turns in grid]
    assert wave.turns == grid[np.argmax(logs)] == pytest.approx(16 / 3.7, abs=0.2)


def test_a_loud_coordinate_is_one_draw_and_even_ones_are_as_many():
    points, values = np.random.default_rng(0).normal(size=(80, 20)), np.arange(80.0)
    assert Account(Centroids.of(points, values, ()))._draws == pytest.approx(20, rel=0.1)
    points[:, 0] *= 100
    assert Account(Centroids.of(points, values, ()))._draws == pytest.approx(1, rel=0.1)


def test_several_circles_on_a_curve_are_each_listed_once_with_their_share():
    values, periods = np.arange(100.0), [10, 5, 10 / 3, 2.5, 2]
    curve = np.column_stack([np.log(values + 2), np.tanh(values / 20 - 3), (values / 50) ** 2])
    features = np.hstack([curve, *(0.4 * circle(values, period) for period in periods)])
    shape, found = verdict(centroids(features, values, 0.03, rank=30))
    assert shape == "smooth"
    assert [each.period for each in found] == pytest.approx(periods, rel=0.005)
    share = 0.4**2 / (features.var(axis=0).sum() + 30 * 0.03**2)
    assert [each.variance_share for each in found] == pytest.approx([share] * 5, rel=0.1)


def test_periods_are_in_the_values_own_units():
    values = 1900 + 5 * UNEVEN
    shape, [found] = verdict(centroids(1e4 * circle(values, 21.5), values, 100))
    assert (shape, found.period) == ("circle", pytest.approx(21.5, rel=0.005))


@pytest.mark.parametrize(
    ("values", "period"),
    [
        (np.r_[0:10, 10:201:10], 7),
        (np.r_[0, 1, 2:41:2], 3),
        (np.r_[0:30, 1000], 5),
    ],
)
def test_sparse_values_give_the_period_and_no_alias(values, period):
    shape, [found] = verdict(centroids(circle(values, period), values.astype(float), 0.05))
    assert (shape, found.period) == ("circle", pytest.approx(period, rel=0.01))


def test_a_period_known_in_advance_costs_less_to_find():
    values = np.arange(0.0, 120, 2)
    blind, told = (
        verdict(centroids(circle(values, 14), values, 0.3, known=k))[1] for k in ((), [7])
    )
    assert blind[0].period == told[0].period
    assert 3 < told[0].evidence - blind[0].evidence < 8


def test_a_helix_of_one_and_a_half_turns_is_only_smooth():
    values = np.arange(30.0)
    features = np.column_stack([circle(values, 20), values / 10])
    assert verdict(centroids(features, values, 0.1)) == ("smooth", [])


@pytest.mark.parametrize(
    ("values", "features", "shape"),
    [
        (np.arange(7.0), lambda v: circle(v, 7), "circle"),
        (np.arange(6.0), lambda v: v[:, None], "line"),
        (np.arange(9.0), lambda v: np.eye(9), "unordered"),
    ],
)
def test_centroids_without_any_noise_get_their_shape(values, features, shape):
    assert verdict(Centroids.of(features(values), values, ()))[0] == shape


def test_the_surviving_share_is_the_squared_sine_less_the_noise():
    frame = orthonormal(np.random.default_rng(0), 10, 4)
    removed = np.column_stack([0.6 * frame[:, 0] + 0.8 * frame[:, 2], frame[:, 3]])
    found = measure_survival(frame[:, :2], np.array([3.0, 1]), np.array([0.5, 0.3]), removed)
    assert found.surviving_share == pytest.approx((3 * 0.64 + 1) / 4)
    assert found.own_share == pytest.approx((3 * 0.64 + 1 - 0.8) / (4 - 0.8))
    assert (found.random_share, found.removed_rank) == (0.8, 2)


def test_a_chance_trace_of_another_code_is_no_direction_of_a_related_concept():
    rng, codes = np.random.default_rng(0), np.repeat(np.arange(8), 60)
    z = rng.normal(size=(480, 300))
    z[:, 0] += 0.3 * codes
    kept = beyond_leaks(z - z.mean(axis=0), codes, 2, rule(StrictOwnershipRule))
    assert np.flatnonzero(kept).tolist() == [0]


def test_a_control_moves_each_example_as_far_as_the_ablation():
    rng = np.random.default_rng(0)
    x, mean, basis = rng.normal(size=(5, 9)), rng.normal(size=9), orthonormal(rng, 9, 3)
    control = random_subspace(basis, rng)
    moved = (matched_coordinates(x, mean, basis, control) - x @ control) @ control.T
    ablation = (x - mean) @ basis @ basis.T
    np.testing.assert_allclose(np.linalg.norm(moved, axis=1), np.linalg.norm(ablation, axis=1))
    np.testing.assert_allclose(matched_coordinates(x, mean, basis, basis), [mean @ basis] * 5)


def test_the_interval_counts_the_spread_of_examples_and_of_controls():
    rng, causal = np.random.default_rng(0), rule(StrictCausalRule)
    changes, controls = rng.normal(-3, 2, 400), np.tile(rng.normal(-1, 0.6, (30, 1)), 400)
    harm = measure_harm(changes, controls, causal, rng)
    error = np.hypot(stats.sem(changes), stats.sem(controls[:, 0]))
    expected = harm.excess + 1.96 * error * np.array([-1, 1])
    assert [harm.excess_low, harm.excess_high] == pytest.approx(expected, abs=0.03)
    assert harm.active


@pytest.mark.parametrize(("change", "control"), [(0, -2), (-2, -2), (-0.01, 0), (0, 2), (2, 0)])
def test_only_a_harm_beyond_the_controls_is_active(change, control):
    rng = np.random.default_rng(0)
    changes, controls = rng.normal(change, 0.01, 50), rng.normal(control, 0.01, (5, 50))
    assert not measure_harm(changes, controls, rule(StrictCausalRule), rng).active
