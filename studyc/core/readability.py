"""How well least squares reads a concept: a quick, closed-form probe that other methods compare by.

A concept's values are (examples, roles): one column of class numbers, or columns of real numbers.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Floats, Ints, deal_folds
from studyc.core.scores import Estimate, accuracy_of, columns_of, r2_of

_PENALTIES = np.logspace(-4, 3, 15)  # of the mean square of a centred activation's length
_FOLDS = 5


def has_classes(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "i"


def as_columns(values: NDArray[Any]) -> Floats:
    """An indicator for each class that occurs, or the numbers themselves."""
    return (values == np.unique(values) if has_classes(values) else values).astype(float)


def predict(x: Floats, values: NDArray[Any], unseen: Floats) -> NDArray[Any]:
    """By ridge regression, with the penalty that leaving one example out chooses."""
    from sklearn.linear_model import RidgeCV

    spread = x.var(axis=0).sum()
    if len(x) < 3 or spread <= 1e-24:
        return guess(values, len(unseen))
    fitted = RidgeCV(alphas=_PENALTIES * spread).fit(x, as_columns(values))
    outputs = fitted.predict(unseen).reshape(len(unseen), -1)
    return np.unique(values)[outputs.argmax(axis=1), None] if has_classes(values) else outputs


def predict_in_folds(
    x: Floats, values: NDArray[Any], groups: Ints, rng: np.random.Generator
) -> NDArray[Any] | None:
    """Each example from the groups of the other folds; None with too few groups."""
    if len(np.unique(groups)) < _FOLDS:
        return None
    folds = deal_folds(groups, _FOLDS, rng, values[:, 0] if has_classes(values) else None)
    predicted = np.empty_like(values)
    for held in folds == np.arange(_FOLDS)[:, None]:
        predicted[held] = predict(x[~held], values[~held], x[held])
    return predicted


def guess(values: NDArray[Any], count: int) -> NDArray[Any]:
    """What is predicted from no activation at all: the commonest class, or the mean."""
    best = [np.bincount(values[:, 0]).argmax()] if has_classes(values) else values.mean(axis=0)
    return np.tile(best, (count, 1))


def scores(
    predictions: Mapping[str, NDArray[Any] | None], values: NDArray[Any], units: Ints
) -> dict[str, Any]:
    """The name of the `score`, and each prediction's with its interval, as `read_{name}`."""
    row: dict[str, Any] = {"score": "accuracy" if has_classes(values) else "r2"}
    for name, predicted in predictions.items():
        row |= columns_of(f"read_{name}", score(predicted, values, units))
    return row


def score(predicted: NDArray[Any] | None, values: NDArray[Any], units: Ints) -> Estimate | None:
    """The accuracy, or R² averaged over the columns."""
    if predicted is None:
        return None
    if has_classes(values):
        return accuracy_of(1.0 * (predicted == values)[:, 0], units)
    return r2_of(values, predicted, units)
