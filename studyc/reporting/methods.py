"""A paragraph on how the run was made, which can be pasted into a paper."""

import json
from collections.abc import Iterator
from typing import Any

from studyc.reporting.findings import plugins_with_results
from studyc.reporting.phrases import counted, in_words
from studyc.results.queries import Results

_SIZES = """
SELECT task, max(n_eligible) AS n_eligible, min(n_kept) AS least, max(n_kept) AS most
FROM accuracy GROUP BY ALL ORDER BY ALL"""
_SPLITS = """
SELECT task, model,
    count_if(split = 'train'), count_if(split = 'validation'), count_if(split = 'test')
FROM examples WHERE kept AND split IS NOT NULL GROUP BY model, task, prompt
QUALIFY row_number() OVER (PARTITION BY task ORDER BY model, prompt) = 1"""
_NARROWER = """
SELECT probe, model, list(DISTINCT layer ORDER BY layer) AS covered
FROM cells JOIN models USING (model) WHERE layer >= 0
GROUP BY probe, model, layers HAVING len(covered) < len(layers) ORDER BY probe, model"""


def methods_of(results: Results) -> str:
    active = plugins_with_results(results)
    sentences = (
        sentence for plugin in active if plugin.methods for sentence in plugin.methods(results)
    )
    return " ".join(dict.fromkeys([*_setup(results), *sentences, *_verdicts(results)]))


def threshold(results: Results, name: str) -> str:
    """As it was in force; several where tasks differ."""
    query = "SELECT DISTINCT value::DOUBLE FROM thresholds WHERE threshold = $name ORDER BY ALL"
    return " or ".join(f"{value:,g}" for (value,) in results.query(query, name=name).rows)


def stated(results: Results, section: str) -> Any:
    """A section of the study that was run, with its defaults."""
    [(study,)] = results.query("SELECT study FROM shown_run").rows
    return json.loads(study)[section]


def _verdicts(results: Results) -> Iterator[str]:
    query = """SELECT DISTINCT claim FROM findings
        WHERE verdict IS NOT NULL AND NOT contains(coalesce(caution, ''), 'an earlier version')"""
    if claims := [claim for (claim,) in results.query(query).rows]:
        yield (
            "A claim counted as shown where it beat each of its baselines and controls by a "
            "one-sided test at 0.025, on units not seen in any training and also with any "
            "wrongly answered examples put back. Where validation did not choose the site, we "
            "corrected for the sites tried."
        )
    if names := [name for (name,) in results.query("SELECT name FROM variants").rows]:
        yield (
            f"We repeated the study in {counted(len(names), 'variant')} ({'; '.join(names)}), and "
            "judged each finding again at the place that it was found."
        )
    if "beats_text" in claims:
        yield (
            "Text baselines were linear models of the words and their pairs, of the token that was "
            "read, of the length, and of all three."
        )


def _layers(layers: list[int]) -> str:
    return f"layer{'s' * (len(layers) > 1)} {in_words(map(str, layers))}" if layers else "no layer"


def _setup(results: Results) -> Iterator[str]:
    [run] = results.query("FROM shown_run").records()
    study = json.loads(run["study"])
    versions = json.loads(run["versions"])
    yield f"We ran this study with studyc {versions['studyc']} and the seed {study['seed']}."
    for model in results.query("FROM models").records():
        layers = model["layers"]
        where = _layers(layers)
        if model["n_layers"] is None:
            yield f"The activations of {model['model']} came from {model['source']}, at {where}."
            continue
        where = f"all {len(layers)} layers" if len(layers) == model["n_layers"] else where
        drawn = ", with untrained weights" * bool(model["untrained"])
        facts = f"revision {model['revision'][:12]}, {model['dtype']}{drawn}"
        yield f"We read {model['source']} ({facts}) at {where}, counting its blocks from 0."
    for probe, model, layers in results.query(_NARROWER).rows:
        yield f"The probe {probe} covered only {_layers(layers)} of {model}."
    splits = {task: sizes for task, *sizes in results.query(_SPLITS).rows}
    for row in results.query(_SIZES).records():
        task = study["tasks"][row["task"]]
        said = f"The task {row['task']} has {counted(row['n_eligible'], 'example')}"
        if prompts := list(task.get("prompt") or ()):
            said += f" of the form “{task['prompt'][prompts[0]]}”"
            said += f" and {counted(len(prompts) - 1, 'other form')}" * (len(prompts) > 1)
        said += " that are conversations" * bool(task.get("messages"))
        if shots := task.get("few_shot"):
            said += f", each after {counted(shots['n'], 'demonstration')} from the training part"
        if generation := task.get("generate"):
            heat = generation["temperature"]
            way = (
                f"{generation['samples']} times at the temperature {heat:g}" if heat else "greedily"
            )
            said += f", continued {way} for up to {generation['tokens']:,} tokens"
        if row["least"] < row["n_eligible"]:
            kept = " to ".join(dict.fromkeys(f"{row[key]:,}" for key in ("least", "most")))
            said += f", of which we kept the {kept} that were answered correctly"
        if row["task"] in splits:
            first, train, validation, test = splits[row["task"]]
            said += f", split into {train:,} for training, {validation:,} for validation"
            said += f" and {test:,} for the test"
            said += f" in the case of {first}" * (row["least"] < row["most"])
        yield f"{said}."
    query = "SELECT DISTINCT concept FROM concept_splits ORDER BY ALL"
    if concepts := [name.strip("()") for (name,) in results.query(query).rows]:
        yield f"Analyses of {in_words(concepts)} used other splits, which keep their units whole."
    query = "SELECT DISTINCT read_at FROM cells WHERE read_at <> 'stored' ORDER BY ALL"
    if positions := [name for (name,) in results.query(query).rows]:
        words = {
            "last": "the last token",
            "all": "every position",
            "mean": "the mean of all tokens",
        }
        named = (words.get(name, f"the position {name}") for name in positions)
        yield f"Activations were read at {in_words(named)}."
