"""Planted worlds whose verdicts are known. None is drawn from the model that judges it."""

from dataclasses import dataclass, field

import numpy as np

NULLS = ("random centroids", "smooth curve")
SHAPES = ("line", "closed circle", "circle", "helix", "torus", "ribbon")
CODES = {"private": "owned", "borrowed": "inherited", "forced": "undetermined"}
EXAMPLE_NOISE = 5
"""How much further an example lies from its centroid than the centroid from the shape."""

_FEWEST_VALUES = {"circle": 10, "helix": 10, "torus": 12, "ribbon": 12}
_SHORTEST_PERIOD = 2.3


@dataclass
class World:
    columns: dict
    """The concept is `c`."""
    activations: np.ndarray
    periods: list = field(default_factory=list)
    related: list = field(default_factory=list)
    readout: np.ndarray | None = None
    """With it, the activations are a model's. Its logits are these rows times them, for `u`."""


def draw_world(kind, noise, rng):
    """`noise` is each centroid's distance from its place, as a share of the shape's radius."""
    width = int(rng.choice([16, 32, 64, 128]))
    if kind in CODES:
        return _code_world(kind, noise, width, rng)
    count = round(np.exp(rng.uniform(np.log(_FEWEST_VALUES.get(kind, 6)), np.log(100))))
    values = np.arange(count)
    if rng.random() < 1 / 3:  # gaps, up to a fifth of the range
        inner = rng.choice(np.arange(1, round(1.25 * count) - 1), count - 2, replace=False)
        values = np.sort([0, *inner, round(1.25 * count) - 1])
    features, periods = _features(kind, values, rng)
    points = embedded(features, width, rng) + noise * _unit_noise((count, width), rng)
    codes = np.repeat(np.arange(count), _counts(count, rng))
    x = points[codes] + EXAMPLE_NOISE * noise * _unit_noise((len(codes), width), rng)
    x = rng.normal(size=width) + x
    return World(
        {"c": values[codes] + rng.integers(-20, 20)}, 10 ** rng.uniform(-1, 2) * x, periods
    )


def _features(kind, values, rng):
    length, t = values[-1] + 1, values / values[-1]
    if kind == "random centroids":
        rank = rng.integers(1, 13)
        return rng.normal(size=(len(t), rank)) * rng.uniform(0.4, 1) ** np.arange(rank), []
    if kind == "smooth curve":
        return _curve(t, rng), []

    def circle(period):
        angles = 2 * np.pi * values / period
        return rng.uniform(0.7, 1.4) * np.column_stack([np.cos(angles), np.sin(angles)])

    def some_period():
        return np.exp(rng.uniform(np.log(_SHORTEST_PERIOD), np.log(length / 3)))

    line = rng.uniform(1.5, 4) * t[:, None]
    if kind == "line":
        return line, []
    if kind == "closed circle":
        return circle(length), [length]
    first = some_period()
    if kind == "torus":
        while abs(length / first - length / (second := some_period())) < 1:  # a turn apart
            first = some_period()
        return np.hstack([circle(first), circle(second)]), sorted([first, second], reverse=True)
    parts = {"circle": [], "helix": [line], "ribbon": [line, (2 * t - 1)[:, None] * circle(first)]}
    return np.hstack([circle(first), *parts[kind]]), [first]


def _curve(t, rng):
    """Polynomials, bumps, steps, saturating curves or a path that turns at random places."""
    rank, family, t = rng.integers(2, 7), rng.integers(5), t[:, None]
    if family == 0:
        basis = np.polynomial.legendre.legvander(2 * t[:, 0] - 1, rng.integers(2, 6))
    elif family == 1:
        basis = np.exp(-(((t - rng.random(8)) / rng.uniform(0.15, 0.5)) ** 2))
    elif family == 2:
        basis = np.tanh((t - rng.random(5)) / rng.uniform(0.05, 0.4, 5))
    elif family == 3:
        basis = np.hstack([np.log(t + rng.uniform(0.01, 0.2)), np.sqrt(t), t, np.exp(3 * t) / 10])
    else:
        knots = rng.random(60)
        basis = np.abs(t - knots) @ rng.normal(size=(60, 12))
    return basis @ rng.normal(size=(basis.shape[1], rank))


def _code_world(kind, noise, width, rng):
    """Two related concepts lie on circles. `c` has its own, reads theirs, or is part of one."""
    count = int(rng.integers(6, 21))
    n = 100 * count
    u, v = rng.choice(count, (2, n), p=(weights := rng.uniform(1, 2, count)) / weights.sum())
    c = {
        "private": rng.integers(count, size=n),
        "borrowed": np.where(rng.random(n) < 0.8, u, v),
        "forced": u // 2,
    }[kind]
    owners = [(u, count), (v, count)]
    if kind == "private" or (kind == "forced" and rng.random() < 0.5):
        owners.append((c, c.max() + 1))
    planes = np.linalg.qr(rng.normal(size=(width, 6))).Q.T.reshape(3, 2, width)
    x = EXAMPLE_NOISE * noise * _unit_noise((n, width), rng)
    for (codes, period), plane in zip(owners, planes, strict=False):
        angles = 2 * np.pi * codes / period
        x += rng.uniform(0.7, 1.4) * np.column_stack([np.cos(angles), np.sin(angles)]) @ plane
    return World({"c": c, "u": u, "v": v}, x, related=["u", "v"])


def embedded(features, width, rng):
    """In random directions, with a root-mean-square radius of 1."""
    centred = features - features.mean(axis=0)
    turned = centred @ np.linalg.qr(rng.normal(size=(width, features.shape[1]))).Q.T
    return turned / np.sqrt(np.square(centred).sum(axis=1).mean())


def _unit_noise(shape, rng):
    return rng.normal(size=shape) / np.sqrt(shape[1])


def _counts(count, rng):
    """Equal, or up to five to one: at random, or rising with the value."""
    uneven = np.round(30 * 5 ** rng.random(count)).astype(int)
    return [np.full(count, 30), uneven, np.sort(uneven)][rng.integers(3)]
