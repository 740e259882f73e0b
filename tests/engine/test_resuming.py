"""A long step that is broken off goes on from within, to the same result."""

from itertools import islice
from pkgutil import resolve_name
from unittest.mock import Mock

import numpy as np
import pytest

from studyc.analyses.trained.methods.learners import Descent, MeanDifference
from studyc.core.resuming import Totals, remaining_chunks
from studyc.core.sites import Site
from studyc.engine import executor
from studyc.engine.cache import Cache
from studyc.models.adapters import locate
from studyc.models.checkpoints import Weights
from studyc.models.devices import Placement
from studyc.models.hooks import Trial
from studyc.models.language_model import LanguageModel
from studyc.models.tokens import tokenizer_for
from studyc.steps.positions import Position
from studyc.steps.task_prompts import TaskPrompts
from tests.support.documents import monitor_study
from tests.support.generating import sampling_study
from tests.support.running import all_tables, changed, run_study, write_study
from tests.support.studies import (
    HOSTILE,
    built_study,
    circuit_study,
    mixed_study,
    pairs_study,
    patching_study,
    subspace_study,
)

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def save_at_every_chance(monkeypatch):
    monkeypatch.setattr(executor, "_SAVE_EVERY", 0)
    monkeypatch.setattr(executor, "_WORK_PER_SAVE", 0)


class Counter:
    """Counts units of work, and interrupts the run before the one numbered `stop`."""

    count, stop = 0, None

    def tick(self):
        if self.count == self.stop:
            self.stop = None
            raise KeyboardInterrupt
        self.count += 1


def count_batches(monkeypatch, counter):
    def capture(*arguments, plain=LanguageModel.capture, **options):
        for batch in plain(*arguments, **options):
            counter.tick()
            yield batch

    monkeypatch.setattr(LanguageModel, "capture", capture)


def count_lessons(monkeypatch, counter):
    for kind in (Descent, MeanDifference):

        def learn(*arguments, plain=kind.learn):
            counter.tick()
            plain(*arguments)

        monkeypatch.setattr(kind, "learn", learn)


@pytest.mark.parametrize(
    ("probe", "watch", "share", "lose_a_page"),
    [
        ("means", count_batches, 0.5, False),
        ("means", count_batches, 0.5, True),
        ("means", count_lessons, 0.4, False),
        ("board", count_lessons, 0.7, False),
    ],
)
def test_saved_work_is_not_repeated(tmp_path, monkeypatch, probe, watch, share, lose_a_page):
    study = mixed_study(tmp_path)
    study["probes"] = {probe: study["probes"][probe] | {"control": False, "layers": [1]}}
    study, counter = write_study(tmp_path, study), Counter()
    watch(monkeypatch, counter)
    run_study(study, out=tmp_path / "unbroken")
    whole, counter.count, counter.stop = counter.count, 0, int(share * counter.count)
    assert counter.stop >= 2

    with pytest.raises(KeyboardInterrupt):
        run_study(study, out=tmp_path / "broken")
    cache = Cache(tmp_path / "broken/cache")
    if lose_a_page:
        page = next(path for path, _, is_page in cache.files() if is_page)
        page.write_bytes(page.read_bytes()[:-1])
    run_study(study, out=tmp_path / "broken")

    assert counter.count == whole + lose_a_page
    assert all_tables(tmp_path / "broken") == all_tables(tmp_path / "unbroken")
    assert not any(is_page for *_, is_page in cache.files())


def stage_4(model, _):
    study = changed(built_study(model), "probes.geometry.concepts", ["u"])
    return changed(study, "probes.geometry.strict", False)


def edits(model, _):
    study = changed(
        pairs_study(model), "probes", {"p": {"type": "linear", "fit": "mean_difference"}}
    )
    return changed(study, "interventions.edit", {"probes": ["p"], "examples": 20})


def streamed(_, folder):
    study = monitor_study(_, folder, control=False)
    return study | {"thresholds": {"kept_megabytes": 0, "pooled_steps": 20}}


def top_examples(_, folder):
    probe = {"type": "top_examples", "sites": "neuron:3", "tasks": ["long"]}
    return monitor_study(_, folder) | {"probes": {"top": probe}}


def only(section, name, among=patching_study):
    def study(_, folder):
        whole = among(folder)
        return whole | {"probes": {}, "interventions": {}} | {section: {name: whole[section][name]}}

    return study


@pytest.mark.parametrize(
    ("make", "watched", "stop"),
    [
        (stage_4, "studyc.models.measures.Scorer.read", 20),
        (edits, "studyc.models.runner.run_trials", 3),
        (only("interventions", HOSTILE), "studyc.interventions.steps.sweep.Sweep.run", 2),
        (only("interventions", "mean"), "studyc.models.runner.observe", 4),
        (only("probes", "lens"), "studyc.models.lens.decode", 3),
        (only("probes", HOSTILE, subspace_study), "studyc.analyses.das.steps.training._descend", 5),
        (only("interventions", "ring", subspace_study), "studyc.models.runner.run_trials", 2),
        (only("probes", "looks", circuit_study), "studyc.models.runner.read_attention", 3),
        (only("interventions", "nodes", circuit_study), "studyc.models.edges.score_edges", 2),
        (only("interventions", "nodes", circuit_study), "studyc.models.circuits.run_circuits", 2),
        (sampling_study, "studyc.models.generation.generate", 2),
        (sampling_study, "studyc.interventions.steps.sweep.generate", 3),
        (streamed, "studyc.analyses.trained.methods.pooled.PooledDescent.step", 9),
        (streamed, "studyc.steps.pooling.weighted_sums", 5),
        (monitor_study, "studyc.models.language_model.LanguageModel.read_tokens", 9),
        (top_examples, "studyc.analyses.top_examples.methods.reducer.ContextReducer.update", 4),
    ],
)
def test_a_sweep_goes_on_from_within(make, watched, stop, built_model, tmp_path, monkeypatch):
    monkeypatch.setattr("studyc.core.resuming._EXAMPLES_AT_ONCE", 8)
    study, counter, plain = make(built_model, tmp_path), Counter(), resolve_name(watched)

    def counted(*arguments, **options):
        counter.tick()
        return plain(*arguments, **options)

    monkeypatch.setattr(watched, counted)
    expected = all_tables(run_study(study, out=tmp_path / "unbroken").folder)
    whole, counter.count, counter.stop = counter.count, 0, stop
    with pytest.raises(KeyboardInterrupt):
        run_study(study, out=tmp_path / "run")
    assert all_tables(run_study(study, out=tmp_path / "run").folder) == expected
    assert whole <= counter.count < whole + stop


def test_a_state_that_was_saved_for_other_items_is_not_resumed():
    pages = []
    context = Mock(saved=lambda _: pages[-1:], save=lambda _, new: pages.extend(dict(new).values()))

    def remaining(items):
        return remaining_chunks({"step": Totals()}, items, context, lambda _: 1, room=1)

    assert list(islice(remaining([1, 2, 3]), 2)) == [[1], [2]]
    assert next(remaining([1, 2, 3])) == [2]
    assert next(remaining([2, 3])) == [2]


def test_two_measurements_at_one_site_each_keep_their_own_numbers(random_model):
    """The first is saved, as in a long step, before the second begins."""
    weights, pages = Weights(locate(random_model), "float32"), []
    examples = tokenizer_for(weights.checkpoint).encode(["one", "two"], None, ["a", "b"])
    context = Mock(saved=lambda _: pages, save=lambda _, new: pages.extend(dict(new).values()))
    context.model.return_value = model = LanguageModel.load(weights, Placement("cpu"))
    asked = TaskPrompts(Mock(examples=lambda _: examples), None, Position(), False, np.arange(2))

    def effects(factor):
        trials = [Trial({Site(1): lambda x, _: factor * x})]
        choices = [each.choices() for each in examples]
        given = np.arange(2), choices, ["log_probability"], lambda _: trials
        return asked.measure(Mock(weights=weights), context, *given)[1]

    halved, doubled = effects(0.5), effects(2)
    assert np.abs(halved - doubled).min() > 0.01
    del model.network
    np.testing.assert_array_equal(effects(0.5), halved)
