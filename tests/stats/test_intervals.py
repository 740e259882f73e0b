"""Intervals and tests over units, and the drawing of partners."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.effect_calibration import in_a_built_model
from studyc.data.counterfactuals import draw_partners
from studyc.stats.effects import change_of_share
from studyc.stats.intervals import mean_of, means_over_units, share_of


def test_the_error_is_that_of_the_units_means_and_missing_values_are_left_out():
    rng = np.random.default_rng(0)
    of_units = rng.normal(size=(30, 2))
    values = np.repeat(of_units, 4, axis=0)
    values[:8, 1] = np.nan
    found = means_over_units(values, np.repeat(np.arange(30) * 7, 4))
    assert found.error == pytest.approx([stats.sem(of_units[:, 0]), stats.sem(of_units[2:, 1])])
    assert (found.n_examples.tolist(), found.n_units.tolist()) == ([120, 112], [30, 28])
    low, high = stats.ttest_1samp(of_units[:, 0], 0).confidence_interval()
    assert (found.low[0], found.high[0]) == pytest.approx((low, high), rel=0.1)


def test_skewed_nulls_fool_students_test_and_not_this_one():
    ours = students = 0
    for rng in map(np.random.default_rng, range(60)):
        values = rng.exponential(size=(40, 60)) - 1
        ours += means_over_units(values, np.arange(40)).significant.any()
        students += stats.ttest_1samp(values, 0).pvalue.min() < 0.05 / 60
    assert ours <= 6 < 15 < students


def test_a_column_with_few_effects_hides_no_other_and_agreement_needs_enough_units():
    rng = np.random.default_rng(0)
    values = np.column_stack([np.eye(40)[0], 1 + rng.normal(size=40), np.ones(40), np.zeros(40)])
    assert means_over_units(values, np.arange(40)).significant.tolist() == [
        False,
        True,
        True,
        False,
    ]
    assert not means_over_units(values[:, 2:], np.arange(40) % 4).significant.any()


def test_a_share_counts_units_and_not_rows():
    hits = np.tile([1.0, 1, 1, 0], 10)
    alone = share_of(hits, np.arange(40))
    assert share_of(hits.repeat(9), np.arange(40).repeat(9)) == pytest.approx(alone)
    assert alone[1:] == pytest.approx(stats.binomtest(30, 40).proportion_ci(method="wilson"), 0.02)


@pytest.mark.parametrize(("n_units", "size"), [(5, 10), (12, 4), (50, 1)])
def test_one_more_hit_never_lowers_an_end_of_a_share(n_units, size):
    units, rng = np.arange(n_units).repeat(size), np.random.default_rng(0)
    order = rng.permutation(len(units))
    ends = [share_of((order < hits) * 1.0, units)[1:] for hits in range(len(units) + 1)]
    assert (np.diff(ends, axis=0) >= 0).all()


@pytest.mark.parametrize("concentration", [0.2, 2, 50])
@pytest.mark.parametrize("truth", [0.5, 0.9])
def test_a_share_covers_however_alike_the_examples_of_a_unit_are(truth, concentration):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        units = np.arange(15).repeat(rng.integers(1, 13, 15))
        rates = rng.beta(concentration * truth, concentration * (1 - truth), 15)
        share = share_of((rng.random(len(units)) < rates[units]) * 1.0, units)
        covered.append(share.low <= truth <= share.high)
    assert np.mean(covered) > 0.92


def test_a_mean_of_pairs_counts_each_unit_as_a_source_too():
    rng, bases, covered = np.random.default_rng(0), np.arange(60).repeat(5), []
    for _ in range(200):
        own = rng.normal(size=60)
        sources = (bases + 1 + 2 * rng.integers(30, size=300)) % 60  # of the other parity
        effects = (-1) ** bases * (own[sources] - own[bases])
        means = (mean_of(effects, units) for units in (bases, np.c_[bases, sources]))
        covered.append([mean.low <= 0 <= mean.high for mean in means])
    by_base, by_both = np.mean(covered, axis=0)
    assert by_base < 0.85 < 0.91 < by_both


def test_a_mean_of_pairs_allows_for_having_few_sources():
    rng, bases, missed = np.random.default_rng(0), np.arange(120).repeat(3), []
    is_rare = bases < 10
    for _ in range(30):
        sources = np.where(is_rare, rng.integers(10, 120, size=360), rng.integers(10, size=360))
        own = rng.normal(size=(120, 60))
        effects = (-1) ** is_rare[:, None] * (own[sources] - own[bases])
        means = means_over_units(effects, np.c_[bases, sources], resamples=200)
        missed.append((means.low > 0) | (means.high < 0))
    assert np.mean(missed) < 0.065


@pytest.mark.slow
def test_a_slice_of_the_calibration(tmp_path):
    false, covered, found = in_a_built_model(tmp_path, range(1, 9))
    assert (false <= 0.25, 0.9 < covered < 1, found) == (True, True, 1)


def test_a_partner_is_any_of_the_group_with_another_value():
    values, groups = np.array([0, 1, 1, 2, 0, 0, 3]), np.array([0, 0, 0, 0, 1, 1, 2])
    drawn = np.array([draw_partners(values, groups, np.random.default_rng(n)) for n in range(60)])
    assert list(map(set, drawn.T)) == [{1, 2, 3}, {0, 3}, {0, 3}, {0, 1, 2}, {-1}, {-1}, {-1}]


@pytest.mark.parametrize("rate", [0.1, 0.2, 0.5, 0.9])
def test_the_interval_of_a_yes_or_no_change_covers_on_ten_units_and_stays_possible(rate):
    """Exactly, over every count of units that change."""
    units = np.arange(10)
    changes = [change_of_share(mean_of(1.0 * (units < k), units), 10) for k in range(11)]
    assert all(-1 <= low < high <= 1 for _, low, high in changes)
    covers = [low <= rate <= high for _, low, high in changes]
    assert stats.binom.pmf(range(11), 10, rate) @ covers >= 0.95
