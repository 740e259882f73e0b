"""Works out, from the training part, what a steering adds to each example."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from studyc.core.arrays import LEFT_OUT, Floats, Ints, correlation, random_stream, with_steady_signs
from studyc.core.steps import Context, Inputs, Row
from studyc.steps.concept import StoreTarget
from studyc.steps.editors import Fitted
from studyc.steps.splits import Parts
from studyc.steps.views import View

from ..methods.audit import NaturalRange
from ..methods.routes import FittedRoute, Route
from .dissect import WHOLE

STEERED, STRAIGHT = "steered", "straight line"
Shift = Callable[[Ints, float], Floats]
"""From some examples and a scale to a vector for each."""


class Declined(Exception):
    """Says why nothing can be steered."""


@dataclass(frozen=True, eq=False)
class Shifts:
    members: Ints
    by_name: dict[str, Shift]
    """The steering itself, and then its controls."""
    values: Floats
    """Of the concept, in every example."""
    facts: list[Row]
    """For each scale."""


class Steering(Inputs):
    view: View
    train: Parts
    steered: Parts
    target: StoreTarget | None
    probe: Fitted | None
    route: Route | None
    """None to go along one of the probe's directions."""
    direction: int
    scales: tuple[float, ...]
    random_directions: int
    most: int | None
    seed: int

    def shifts(self, context: Context) -> Shifts:
        steps = self.view.selection, self.train.split, self.probe
        if reason := next(
            filter(None, (step and context.read(step).reason for step in steps)), None
        ):
            raise Declined(reason)
        x, row_of = self.view.matrix(context), self.view.row_of(context)
        usable, values = row_of != LEFT_OUT, np.zeros(len(row_of))
        if self.target is not None:
            target = context.read(self.target).arrays
            usable, values = usable & target["present"], target["values"][:, 0].astype(float)
        train, members = (p.members(context) for p in (self.train, self.steered))
        train, members = train[usable[train]], members[usable[members]]
        if len(train) < 2 or (self.route and not np.ptp(values[train])):
            raise Declined("the training part has too few kept examples, or only one value")

        basis = self.probe.featurizer(context).basis if self.probe else None
        facts: Row = {"rank": x.shape[1] if basis is None else basis.shape[1]}
        if self.route is not None:
            fitted = FittedRoute(self.route, x[row_of[train]], values[train])
            members, by_name = (
                members[fitted.can_move(values[members])],
                self._routes(fitted, values, basis),
            )
            facts["shape_share"] = fitted.explained if self.route.along != "line" else None
        else:
            assert basis is not None
            vector, facts["rank"] = self._vector(basis, x[row_of[train]], values[train]), 1
            by_name = {STEERED: lambda own, scale: np.tile(scale * vector, (len(own), 1))}
        if not len(
            members := np.sort(
                random_stream(self.seed, "steered").permutation(members)[: self.most]
            )
        ):
            raise Declined("no kept example of this part has a value that can be moved so")

        for number in range(self.random_directions):
            drawn = random_stream(self.seed, "random direction", number).standard_normal(x.shape[1])
            by_name[f"random {number}"] = _as_long_as(
                by_name[STEERED], drawn / np.linalg.norm(drawn)
            )
        usual, rows, each = NaturalRange(x, random_stream(self.seed, "range")), row_of[members], []
        for scale in self.scales:
            added = by_name[STEERED](members, scale)
            length = np.linalg.norm(added, axis=1).mean() / np.linalg.norm(x[rows], axis=1).mean()
            outside = usual.share_outside(rows, x[rows] + added)
            each.append(facts | {"relative_length": length, "outside_share": outside})
        return Shifts(members, by_name, values, each)

    def _routes(
        self, fitted: FittedRoute, values: Floats, basis: Floats | None
    ) -> dict[str, Shift]:
        def shift(path: Callable[[Floats, float], Floats], within: Floats | None) -> Shift:
            def at(own: Ints, scale: float) -> Floats:
                whole = path(values[own], scale)
                return whole if within is None else whole @ within @ within.T

            return at

        is_bowed = self.route is not None and self.route.along != "line"
        path = fitted.bowed if is_bowed else fitted.straight
        found = {STEERED: shift(path, basis)}
        found |= {STRAIGHT: shift(fitted.straight, basis)} if is_bowed else {}
        return found | ({} if basis is None else {WHOLE: shift(path, None)})

    def _vector(self, basis: Floats, x: Floats, values: Floats) -> Floats:
        """One standard deviation long, and pointing toward any concept's later values."""
        if self.direction > basis.shape[1]:
            raise Declined(f"the probe's subspace has only {basis.shape[1]} directions")
        unit = with_steady_signs(basis)[:, self.direction - 1]
        if not (spread := np.std(x @ unit)) > 1e-9 * np.abs(x).max():
            raise Declined("the training part does not vary along this direction")
        return np.asarray(unit * spread * (-1 if correlation(x @ unit, values) < 0 else 1))


def _as_long_as(shift: Shift, unit: Floats) -> Shift:
    def at(own: Ints, scale: float) -> Floats:
        return np.outer(np.sign(scale) * np.linalg.norm(shift(own, scale), axis=1), unit)

    return at
