"""The scores of a probe, each with a 95% interval over independent units.

An interval is for this fitted probe on new units. It leaves out what another training would change.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Floats, Ints


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def columns_of(name: str, estimate: Estimate | None) -> dict[str, Any]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or (), strict=False))


def mean_of(outcomes: Floats, units: Ints) -> Estimate:
    mean = float(outcomes.mean())
    error, reach = _error(_left_out((outcomes - mean) / len(outcomes), 0 * units, units), units)
    return Estimate(mean, mean - reach * error, mean + reach * error) if reach else Estimate(mean)


def accuracy_of(hits: Floats, units: Ints) -> Estimate:
    return _share(float(hits.mean()), (hits - hits.mean()) / len(hits), units)


def balanced_accuracy_of(actual: Ints, predicted: Ints, units: Ints) -> Estimate:
    """The mean recall of the classes that the test has."""
    _, classes, counts = np.unique(actual, return_inverse=True, return_counts=True)
    hits = (actual == predicted).astype(float)
    recalls = np.bincount(classes, hits) / counts
    influences = (hits - recalls[classes]) / counts[classes] / len(counts)
    trials = len(counts) ** 2 / sum(1 / _count(units[classes == c]) for c in range(len(counts)))
    return _share(float(recalls.mean()), _left_out(influences, classes, units), units, trials)


def auroc_of(actual: Ints, logits: NDArray[Any], units: Ints) -> Estimate | None:
    """Of each class against the rest, averaged over those that training and the test both have."""
    from scipy.special import logsumexp
    from scipy.stats import rankdata

    logits, areas, influences = logits.astype(float), [], np.zeros(len(actual))
    known, scarcity = np.flatnonzero(np.isfinite(logits[0])), 0.0
    for each in np.intersect1d(known, actual):
        if (own := actual == each).all() or len(known) < 2:
            return None
        # Log-odds keep the order of confident examples, whose probabilities all round to 1.
        odds = logits[:, each] - logsumexp(logits[:, known[known != each]], axis=1)
        ranks, (n_own, n_other) = rankdata(odds), (own.sum(), (~own).sum())
        beaten = (ranks[own] - rankdata(odds[own])) / n_other  # DeLong's placements
        beating = 1 - (ranks[~own] - rankdata(odds[~own])) / n_own
        areas.append(area := beaten.mean())
        influences[own] += (beaten - area) / n_own
        influences[~own] += (beating - area) / n_other
        scarcity += 1 / _count(units[own]) + 1 / _count(units[~own])
    if not areas:
        return None
    # As many as give Mann and Whitney's variance at chance. Two classes have one area between them.
    trials = 3 * len(areas) * max(1, len(areas) - 1) / scarcity
    influences = _left_out(influences, np.unique(actual, return_inverse=True)[1], units)
    return _share(float(np.mean(areas)), influences / len(areas), units, trials)


def explained(actual: Floats, predicted: Floats) -> Floats | None:
    """Each example's part in each coordinate's R², which is their mean. None without variance."""
    if not len(actual) or not np.ptp(actual, axis=0).all():
        return None
    return np.asarray(1 - (actual - predicted) ** 2 / actual.var(axis=0))


def r2_of(actual: Floats, predicted: Floats, units: Ints) -> Estimate | None:
    """Averaged over coordinates. Its interval is the jackknife's, on the log of 1 − R²."""
    from scipy.stats import t as student

    if (parts := explained(actual, predicted)) is None:
        return None
    value, units = float(parts.mean()), np.unique(units, return_inverse=True)[1]
    centred, count = actual - actual.mean(axis=0), int(units.max()) + 1

    def without_each(x: Floats) -> Floats:
        sums = np.column_stack([np.bincount(units, column) for column in x.T])
        return np.asarray(sums.sum(axis=0) - sums)

    rest = without_each(np.ones((len(units), 1))).clip(min=1)
    spread = without_each(centred**2) - without_each(centred) ** 2 / rest
    errors = without_each((actual - predicted) ** 2)
    if count < 3 or (spread <= 1e-12 * spread.max()).any() or (errors <= 0).any():
        return Estimate(value)
    logs = np.log((errors / spread).mean(axis=1))
    reach = min(50, student.isf(0.025, count - 1) * np.sqrt((count - 1) * logs.var()))
    return Estimate(value, 1 - (1 - value) * np.exp(reach), 1 - (1 - value) * np.exp(-reach))


def _left_out(influences: Floats, classes: Ints, units: Ints) -> Floats:
    """As a jackknife has them. A unit pulls its class's mean to itself, and hides its error."""
    keys = np.unique(units, return_inverse=True)[1] * (classes.max() + 1) + classes
    _, cell, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(influences / (1 - sizes[cell] / np.bincount(classes)[classes]).clip(min=0.1))


def _error(influences: Floats, units: Ints) -> tuple[float, float]:
    """The standard error, and how many of them a 95% interval reaches; 0 for one unit."""
    from scipy.stats import t as student

    sums = np.bincount(np.unique(units, return_inverse=True)[1], influences)
    if (count := len(sums)) < 2:
        return 0.0, 0.0
    return float(np.sqrt(count / (count - 1) * sums @ sums)), float(student.isf(0.025, count - 1))


def _count(units: Ints) -> int:
    return len(np.unique(units))


def _share(value: float, influences: Floats, units: Ints, most_trials: float = np.inf) -> Estimate:
    """Wilson's interval, for as many independent trials as would give the same standard error.

    A rare class that happens to be all right shows no error, so its few units bound the trials.
    """
    error, reach = _error(influences, units)
    if not reach:
        return Estimate(value)
    trials = value * (1 - value) / error**2 if error > 1e-12 else _count(units)
    prior = reach**2 / min(trials, most_trials)
    middle, half = value + prior / 2, np.sqrt(prior * value * (1 - value) + prior**2 / 4)
    low, high = (middle - half) / (1 + prior), (middle + half) / (1 + prior)
    return Estimate(value, min(value, max(0.0, low)), max(value, min(1.0, high)))
