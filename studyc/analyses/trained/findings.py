"""Each trained probe's score at the layer that validation chose, in plain sentences."""

from collections.abc import Iterator

from studyc.core.steps import Row
from studyc.reporting.findings import (
    Finding,
    Outcome,
    counted,
    estimate,
    in_words,
    percent,
    subject,
)
from studyc.reporting.methods import stated
from studyc.reporting.tables import shown
from studyc.results.queries import Results

_FEW_UNITS, _SMALL_TEST = 10, 100
_ANOTHER_IS_BETTER = 0.05
_BEST = """
SELECT r.*, site_text(r.layer, r.site) AS place, cell, n_test, n_test_units, converged, reason,
    auroc, auroc_low, auroc_high, balanced_accuracy_low
FROM (SELECT *, count(*) OVER own AS n_tried, max(score) OVER own AS top FROM refereed WINDOW own AS (PARTITION BY subject, probe)) r
JOIN trained_summary USING (trained_probe) WHERE r.featured ORDER BY trained_probe"""
_TRANSFERS = """
SELECT trained_probe, test_task, coalesce(accuracy, r2) AS score, coalesce(accuracy_low, r2_low) AS low,
    coalesce(accuracy_high, r2_high) AS high, coalesce(majority_accuracy, 0) AS chance, reason,
    auroc, auroc_low, auroc_high, balanced_accuracy_low
FROM scores WHERE test_task <> task AND score IS NOT NULL ORDER BY ALL"""
_BASELINES = {
    "lookup": "each word's commonest label",
    "control": "the same probe on labels dealt by lot",
    "embeddings": "the same probe on the embeddings",
    "untrained": "the untrained model",
}
_GUESSES = {
    "accuracy": "Guessing the commonest value",
    "R²": "Guessing the mean",
    "UUAS": "Joining neighbours",
}


def findings(results: Results) -> Iterator[Finding]:
    transfers = results.query(_TRANSFERS).records()
    for row in results.query(_BEST).records():
        name = subject(row, "concept", "model", "task", "prompt", "read_at", "probe")
        link = f"#cell={row['cell']}"
        probe = f"probe “{row['probe']}”" + (f" ({row['widths']})" if row["widths"] else "")
        if row["score"] is None:
            yield Finding(
                name, f"The {probe} has no score, since {row['reason']}.", "unclear", link=link
            )
            continue
        others = [each for each in transfers if each["trained_probe"] == row["trained_probe"]]
        reached = f"reaches {_score(row, row)} at {row['place']}"
        evidence = [
            _baselines(row),
            *_ranking(row),
            *(sentence for other in others for sentence in _transfer(other, row)),
        ]
        caution = "; ".join(_cautions(row, others)) or None
        if _beats_guessing(row) and (row["low"] is None or _is_matched(row, "control")):
            doubt = "has no interval" if row["low"] is None else "is not shown to beat its control"
            answer = f"The {probe} {reached}, but {doubt}."
            yield Finding(name, answer, "unclear", evidence, caution, link)
        elif _beats_guessing(row):
            answer = f"It can be read: the {probe} {reached}."
            if failed := [other["test_task"] for other in others if not _beats_guessing(other)]:
                answer += f" That is not shown to carry over to {in_words(failed)}."
            yield Finding(name, answer, "yes", evidence, caution, link)
        else:
            answer = f"The {probe} is not shown to beat guessing."
            is_open = _has_few_units(row) and row["score"] > row["chance"]
            outcome: Outcome = "unclear" if is_open else "no"
            yield Finding(name, answer, outcome, [f"It {reached}.", *evidence], caution, link)


def methods(results: Results) -> Iterator[str]:
    query = """SELECT DISTINCT probe, type, r2 IS NOT NULL FROM trained_summary WHERE coalesce(accuracy, r2, uuas) IS NOT NULL ORDER BY ALL"""
    keys = stated(results, "probes")
    kinds = {
        "trained": "a linear classifier trained by gradient descent",
        "logistic": "a logistic regression with a cross-validated penalty",
        "mean_difference": "a classifier by the nearest class mean",
        "tpr": "a tensor-product probe",
        "mlp": "a network of one hidden layer",
        "distance": "a linear map under which squared distances are those of the parse tree",
    }
    probes = [
        f"{'a ridge regression' if is_regression else kinds.get(keys[probe].get('fit', kind), kind)} ({probe})"
        for probe, kind, is_regression in results.query(query).rows
    ]
    if probes:
        yield f"We fitted {in_words(probes)} to the training part, made any choice of layer on the validation part, and report scores on the test part."
    if results.query("FROM refereed WHERE low IS NOT NULL LIMIT 1").rows:
        yield "Their 95% intervals are over independent units of the test part, and leave out the variation between trainings."


def _beats_guessing(row: Row) -> bool:
    """Training's commonest value can be rare in a test, or nearly all of it. AUROC's chance is ½."""
    if row["auroc_low"] is not None and row["auroc_low"] <= 0.5:
        return False
    return _exceeds_chance(row) or (row["balanced_accuracy_low"] or 0) > 0.5


def _exceeds_chance(row: Row) -> bool:
    return bool((row["score"] if row["low"] is None else row["low"]) > row["chance"])


def _ranking(row: Row) -> Iterator[str]:
    """Where the accuracy alone would suggest the other verdict."""
    if row["auroc"] is not None and _beats_guessing(row) != _exceeds_chance(row):
        yield f"Its AUROC, which is 0.5 by chance however common each value is, is {estimate(row, 'auroc')}."


def _transfer(other: Row, row: Row) -> Iterator[str]:
    guess = f"{_GUESSES[row['score_name']].lower()} gives {_figure(other['chance'], row)}"
    yield f"On {other['test_task']} it reaches {_score(other, row)}, where {guess}."
    yield from _ranking(other)


def _has_few_units(row: Row) -> bool:
    return bool((row["n_test_units"] or _FEW_UNITS) < _FEW_UNITS)


def _is_matched(row: Row, baseline: str) -> bool:
    return None not in (row[baseline], row["low"]) and row["chance"] < row["low"] <= row[baseline]


def _figure(value: float, row: Row) -> str:
    return shown(value) if row["score_name"] == "R²" else percent(value)


def _score(scored: Row, row: Row) -> str:
    figure = estimate(scored, "score", is_share=row["score_name"] != "R²", ends="")
    forms = {"accuracy": "{} accuracy", "R²": "an R² of {}", "UUAS": "{} of the trees' edges"}
    value, bracket, interval = figure.partition(" (")
    return forms[row["score_name"]].format(value) + bracket + interval


def _baselines(row: Row) -> str:
    said = [f"{_GUESSES[row['score_name']]} gives {_figure(row['chance'], row)}"]
    said += [
        f"{words} {_figure(row[key], row)}"
        for key, words in _BASELINES.items()
        if row[key] is not None
    ]
    chosen = f", and validation chose among {row['n_tried']:,} fits" * (row["n_tried"] > 1)
    return f"{in_words(said)}. The test has {counted(row['n_test'], 'example')}{chosen}."


def _cautions(row: Row, others: list[Row]) -> Iterator[str]:
    yield from filter(None, [row["reason"]])
    yield from (
        f"on {other['test_task']}, {other['reason']}" for other in others if other["reason"]
    )
    for key, words in _BASELINES.items():
        if key != row["site"] and _is_matched(row, key):
            may_be_luck = key == "control" and (row["n_test_units"] or 0) < _SMALL_TEST
            luck = ", as one draw of them can by luck on a small test" * may_be_luck
            yield f"{words} does about as well{luck}"
    if row["converged"] is False:
        yield "the probe was still improving when its training ended"
    if _has_few_units(row):
        yield f"the test has only {counted(row['n_test_units'], 'independent unit')}"
    if row["top"] - row["score"] > _ANOTHER_IS_BETTER:
        yield f"a fit that validation did not choose reaches {_figure(row['top'], row)} on the test"
