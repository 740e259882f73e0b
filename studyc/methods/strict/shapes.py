"""Names a shape, and lists periods, only where no order and no smooth curve do as well."""

from dataclasses import dataclass, replace

from studyc.methods.strict.accounts import CLOSED_TURNS, DRIFT_TURNS, Account, Wave
from studyc.methods.strict.centroids import Centroids


@dataclass(frozen=True)
class StrictShapeRule:
    strict_bar: float
    strict_min_values: int
    strict_max_values: int
    strict_max_periods: int


@dataclass(frozen=True, eq=False)
class Naming:
    shape: str
    accounts: dict[str, Account]
    """`unordered`, `line`, `smooth`, and the periodic shapes that the values have room for."""


@dataclass(frozen=True)
class Period:
    period: float
    evidence: float
    variance_share: float


def name_shape(data: Centroids, rule: StrictShapeRule) -> Naming:
    """A richer account must lead a plainer one by the bar."""
    unordered, line = Account(data), Account(data, (1.0,)).fitted()
    smooth = Account(data, (*line.trends, *[0.01] * (data.n_trends - 1))).fitted()
    periodic = _periodic(unordered, line) if data.points.shape[1] > 1 else {}
    accounts = {"unordered": unordered, "line": line, "smooth": smooth, **periodic}

    def beats(name: str, other: str) -> bool:
        return accounts[name].lead_over(accounts[other]) >= rule.strict_bar

    best = None
    for name in periodic:
        best = name if best is None or beats(name, best) else best
    if best is not None and beats(best, "smooth") and beats(best, "unordered"):
        shape = best
    elif beats("line", "unordered") and not beats("smooth", "line"):
        shape = "line"
    else:
        shape = "smooth" if beats("smooth", "unordered") else "unordered"
    return Naming(shape, accounts)


def _periodic(unordered: Account, line: Account) -> dict[str, Account]:
    found = {}
    if first := unordered.next_wave(CLOSED_TURNS):
        found["circle"] = circle = unordered.fitted([first])
        if wave := line.next_wave(DRIFT_TURNS):
            found["helix"] = helix = line.fitted([wave])
            found["ribbon"] = helix.fitted([_drifting(helix.waves[0], line.data)])
        if second := circle.next_wave(CLOSED_TURNS):
            found["torus"] = circle.fitted([*circle.waves, second])
    return found


def find_periods(naming: Naming, rule: StrictShapeRule) -> list[Period]:
    """Adds waves to the smooth curve while they help, then drops each that the rest can spare."""
    account = smooth = naming.accounts["smooth"]
    # Among few values, either circle of a torus is too weak to be found while the other is noise.
    # And only a named shape can vouch for a wave of under two turns.
    if (named := naming.accounts[naming.shape]).waves:
        variances = (*named.trends, *[0.0] * len(smooth.trends))
        start = replace(smooth, trends=variances[: len(smooth.trends)])
        account = start.fitted([_drifting(wave, smooth.data) for wave in named.waves])
    while len(account.waves) < rule.strict_max_periods and (wave := account.next_wave(DRIFT_TURNS)):
        richer = account.fitted([*account.waves, _drifting(wave, smooth.data)])
        if richer.lead_over(account) < rule.strict_bar:
            break
        account = richer

    while account.waves:
        spared = [
            account.fitted([other for other in account.waves if other is not wave])
            for wave in account.waves
        ]
        evidence = [account.lead_over(without) for without in spared]
        if min(evidence) >= rule.strict_bar:
            found = map(Period, account.periods, evidence, account.wave_shares)
            return sorted(found, key=lambda each: -each.period)
        account = spared[evidence.index(min(evidence))]
    return []


def _drifting(wave: Wave, data: Centroids) -> Wave:
    """A wave whose size changes would otherwise show up as several periods side by side."""
    least = DRIFT_TURNS * data.once_round
    if wave.drift is not None or wave.turns < least:
        return wave
    return replace(wave, least_turns=least, drift=wave.variance / 2)
