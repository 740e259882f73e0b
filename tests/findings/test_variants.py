"""`vary` and `--robust`, against the same studies edited by hand and in planted worlds."""

import random

import pytest

import studyc
from benchmarks import robust_calibration
from benchmarks.circuit_calibration import built_study
from studyc.errors import UserError
from studyc.reporting.findings import findings_of
from studyc.results.database import open_results
from studyc.steps.tokenize import Tokenize
from tests.support.running import all_tables, changed, page_file, run_study, write_study
from tests.support.studies import HOSTILE

CHOICES = {
    "seed": [1, 2],
    "tasks.labels.prompt": ["? n{noun}_{form} ?"],
    "tasks.labels.keep": ["correct"],
    "tasks.labels.split.test": [0.5],
    "interventions.heads.with": ["zero", "resample"],
    "interventions.heads.layers": [[1, 2]],
    "probes.means.layers": [[0], [1, 2]],
    "thresholds.effect_level": [0.001],
    "models.built.untrained": [True],
}
_COMPARED = "verdict, estimate, layer, site, position"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = built_study(tmp_path_factory.mktemp("variants"))
    study["tasks"]["labels"]["concepts"] = {"label": None}
    study["probes"] = {"means": {"type": "linear", "fit": "mean_difference", "control": False}}
    study["interventions"] = {"heads": {"type": "ablate", "sites": "heads"}}
    return study


def rows(folder, query, **parameters):
    return studyc.sql(folder, query, **parameters).rows


def said(folder):
    with open_results(folder) as results:
        return " ".join(" ".join(finding.other_verdicts) for finding in findings_of(results))


@pytest.mark.slow
def test_a_variants_rows_equal_those_of_the_study_edited_by_hand(study, tmp_path):
    rng = random.Random(0)
    grids = [
        {key: [rng.choice(CHOICES[key])] for key in rng.sample(list(CHOICES), 2)} for _ in range(6)
    ]
    folder = run_study(study | {"vary": grids}, out=tmp_path / "varied").folder
    [place] = rows(folder, "SELECT layer, site FROM findings WHERE analysis = 'heads'")
    for number, grid in enumerate(grids, start=1):
        edited = study
        for key, [value] in grid.items():
            edited = changed(edited, key, value)
        by_hand = run_study(edited, out=tmp_path / str(number)).folder
        best = ", ".join(f"best_{name}" for name in _COMPARED.split(", "))
        query = f"SELECT finding, {best} FROM robustness WHERE variant = $number ORDER BY ALL"
        assert rows(folder, query, number=number) == rows(
            by_hand, f"SELECT finding, {_COMPARED} FROM findings ORDER BY ALL"
        )
        query = "SELECT effect FROM intervention_effects WHERE [layer::TEXT, site] = $place"
        there = """SELECT estimate FROM robustness
            WHERE variant = $number AND is_at_place AND finding LIKE 'heads/%'"""
        assert rows(folder, there, number=number) == rows(by_hand, query, place=[*map(str, place)])

    varied, plain = all_tables(folder), all_tables(run_study(study, out=tmp_path / "plain").folder)
    assert {name for name in plain if plain[name] != varied[name]} == {
        "variants",
        "robustness",
        "robust_sites",
    }
    assert plain["variants"] == plain["robustness"] == []


def test_a_study_without_a_probe_is_planned_with_its_usual_variants(study, tmp_path):
    preview = studyc.plan(study | {"probes": {}}, out=tmp_path, robust=True)
    assert preview.cells == 0
    assert any("interventions.heads.with" in each["name"] for each in preview.variants)


def test_variants_that_change_no_prompt_or_model_capture_nothing_again(study, tmp_path):
    varied = study | {"vary": {"seed": [1], "interventions.heads.with": ["zero"]}}
    preview = studyc.plan(varied, out=tmp_path)
    assert not [
        s for s in preview.steps if s.step.study_variant and s.step.kind in ("capture", "tokenize")
    ]
    assert all(each["steps"] and each["seconds"] > 0 for each in preview.variants)
    run = run_study(varied, out=tmp_path)
    assert run.models_loaded == 1
    assert rows(tmp_path, "SELECT count(*) FROM timings WHERE step = 'capture'") == [(1,)]
    assert studyc.clean(varied, out=tmp_path, dry_run=True).stale == {}
    assert run_study(varied, out=tmp_path).steps_computed == 0
    # The probe owes nothing to the ablation, so that variant is no evidence for it.
    query = (
        "SELECT key, agrees FROM robustness WHERE finding LIKE 'means/%/decodable' ORDER BY variant"
    )
    assert rows(tmp_path, query) == [("seed", True), ("interventions.heads.with", None)]


@pytest.mark.slow
@pytest.mark.parametrize(("world", "cause"), robust_calibration.WORLDS.items())
def test_a_finding_is_flagged_with_the_choice_that_it_rests_on(world, cause):
    is_found, keys = robust_calibration.outcome(world, 0)
    assert is_found
    assert cause in keys if cause else not keys


@pytest.mark.slow
def test_robust_turns_a_patch_round_and_names_the_sites_that_survive(study, tmp_path):
    patch = {"type": "patch", "from": "other", "sites": "heads"}
    circuit = {"type": "circuit", "from": "other", "sizes": [3, 10]}
    whole = study | {"interventions": {HOSTILE: patch, "circuit": circuit}}
    folder = run_study(whole, out=tmp_path, robust=True).folder
    query = """SELECT r.estimate * f.estimate < 0, agrees
        FROM robustness r JOIN findings f USING (finding)
        WHERE key LIKE '%.restore' AND type = 'patch'"""
    assert rows(folder, query) == [(True, True)]
    query = """SELECT DISTINCT site_name(layer, site) FROM surviving_sites
        WHERE survives AND layer IS NOT NULL ORDER BY ALL"""
    assert rows(folder, query) == [("head 0.0",), ("head 1.0",)]
    assert rows(folder, "SELECT error FROM variants WHERE error IS NOT NULL") == []
    assert "vanishes in an untrained twin" in said(folder)
    page = page_file(folder).read_text("utf-8")
    assert 'id="specification' in page
    assert "<img src=x" not in page


def test_a_place_is_judged_wherever_it_ranks_in_the_variant(study, tmp_path, monkeypatch):
    monkeypatch.setattr("studyc.interventions.steps.headlines._LEADERS", 1)
    one = changed(
        study | {"probes": {}},
        "interventions.heads",
        {"type": "ablate", "sites": "head:0", "layers": [0]},
    )
    wider = {
        "interventions.heads.sites": [
            ["embeddings", "residual", "head:0", "attention", "all_heads"]
        ]
    }
    one = changed(one, "tasks.labels.keep", "correct")
    one = changed(one, "interventions.heads.layers", [0, 1]) | {"vary": wider}
    folder = run_study(one, out=tmp_path).folder
    [(estimate,)] = rows(folder, "SELECT estimate FROM findings")
    query = "SELECT verdict, estimate, is_at_place, moved, agrees FROM robustness"
    assert rows(folder, query) == [("yes", pytest.approx(estimate, rel=1e-4), True, True, True)]


def test_crossed_keys_name_the_one_choice_that_overturns(tmp_path):
    study = robust_calibration.one_ablation(tmp_path, 0)
    study["vary"] = [
        {"interventions.found.with": ["zero", "mean"], "tasks.labels.examples.first": [200, 250]}
    ]
    folder = run_study(study, out=tmp_path).folder
    assert "holds in 2 of 4 variants, but not with “interventions.found.with: mean”." in said(
        folder
    )


def test_a_variant_that_fails_leaves_the_rest(study, tmp_path, monkeypatch):
    def compute(step, context=None, plain=Tokenize.compute):
        if "fail" in step.prompts.texts[0]:
            raise UserError("it broke")
        return plain(step, context)

    monkeypatch.setattr(Tokenize, "compute", compute)
    vary = {
        "tasks.labels.prompt": ["fail n{noun}_{form} ?"],
        "models.built.layers": [[7]],
        "seed": [1],
    }
    folder = run_study(study | {"vary": vary}, out=tmp_path).folder
    assert rows(folder, "SELECT status FROM shown_run") == [("completed",)]
    errors = [("it broke",), ("`built` has no layer 7",), (None,)]
    assert rows(folder, "SELECT error FROM variants ORDER BY variant") == errors
    assert rows(folder, "SELECT DISTINCT key FROM robustness") == [("seed",)]
    assert "(2 more could not test it)" in said(folder)


def test_a_token_keeps_its_place_and_each_finding_its_own(study, tmp_path):
    patch = {"type": "patch", "from": "other", "sites": "head:0", "layers": [0, 1], "at": "each"}
    tokens = study | {"probes": {}, "interventions": {"each": patch}}
    shifted = run_study(
        tokens | {"vary": {"tasks.labels.prompt": ["? n{noun}_{form} ?"]}}, out=tmp_path
    ).folder
    query = """SELECT position, best_position, is_at_place, agrees
               FROM robustness JOIN findings USING (finding)"""
    assert rows(shifted, query) == [("token:1", "token:2", True, True)]

    two = changed(tokens, "tasks.labels.prompt", {"a": "n{noun}_{form} ?", "b": "? n{noun}_{form}"})
    two = changed(two, "interventions.each.at", "last")
    joined = run_study(
        two | {"vary": {"tasks.labels.prompt": ["n{noun}_{form} ? ?"]}}, out=tmp_path
    ).folder
    query = """SELECT layer, r.estimate = best_estimate
        FROM robustness r JOIN findings USING (finding) ORDER BY layer"""
    assert rows(joined, query) == [(0, False), (1, True)]


def test_a_twin_counts_only_for_its_own_model_and_only_if_it_tests_something(study, tmp_path):
    two = changed(study | {"interventions": {}}, "models.copy", study["models"]["built"])
    two = changed(
        two,
        "probes.means",
        study["probes"]["means"] | {"models": "built", "test_on_models": "copy"},
    )
    folder = run_study(two | {"vary": {"models.copy.untrained": [True]}}, out=tmp_path).folder
    query = """SELECT claim, is_control, agrees
               FROM robustness JOIN findings USING (finding) ORDER BY claim"""
    assert rows(folder, query) == [
        ("beats_text", False, None),
        ("decodable", False, None),
        ("transfers", True, True),
    ]

    few = [{"models.built.untrained": True, "tasks.labels.examples.first": 24}]
    folder = run_study(study | {"interventions": {}, "vary": few}, out=tmp_path).folder
    assert "could not be tested in an untrained twin" in said(folder)


def test_a_loaded_study_has_the_paths_of_its_variants_beside_the_file(study, tmp_path):
    vary = {"tasks.labels.examples.file": ["a.csv"], "tasks.labels.examples": {"file": "b.csv"}}
    loaded = studyc.load(write_study(tmp_path, study | {"vary": vary}))["vary"]
    assert list(loaded.values()) == [[str(tmp_path / "a.csv")], {"file": str(tmp_path / "b.csv")}]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"interventions.head.with": ["zero"]}, "no `head` among the study's `interventions`"),
        (
            {"interventions.heads.with": ["zero", "nil"]},
            r"vary.interventions.heads.with.1: .*`nil` is no choice",
        ),
        ({"interventions.heads.whith": "zero"}, "unknown key `whith`"),
        ({"tasks.labels.prompt": ["{nown}"]}, "with `tasks.labels.prompt: {nown}`"),
        ({"tasks.labels.prompt.short": ["{noun}"]}, "has no key `short`"),
        ({"name": ["other"]}, "cannot be varied"),
        ({"seed": []}, "at least 1"),
        ([{"probes.means": [{"type": "pca"}], "probes.means.layers": [0]}], "within another"),
    ],
)
def test_check_names_a_faulty_variant(study, vary, message):
    with pytest.raises(UserError, match=message):
        studyc.check(study | {"vary": vary})


def test_expectations_set_the_exit_status_and_know_whether_they_came_first(study, cli, tmp_path):
    expect = {"read": "SELECT verdict = 'yes', layer FROM findings WHERE claim = 'decodable'; "}
    path = write_study(tmp_path, study | {"interventions": {}, "expect": expect})
    assert cli("run", path, "--no-report")[0] == 0
    expect |= {
        "late": "SELECT estimate > 2 FROM findings -- never",
        "new": "SELECT verdict = 'yes' FROM findings WHERE analysis = 'heads'",
        "absent": "SELECT true FROM findings WHERE analysis = 'head'",
    }
    status, output, _ = cli("run", write_study(tmp_path, study | {"expect": expect}))
    assert status == 3
    assert "“absent” fails: it gives no rows" in output
    query = "SELECT name, holds, in_advance FROM expectations"
    outcomes = [
        ("read", True, True),
        ("late", False, False),
        ("new", True, True),
        ("absent", False, True),
    ]
    assert rows("runs/built", query) == outcomes
    assert "stated in advance" in (tmp_path / "runs/built/report/index.html").read_text("utf-8")
    assert run_study(path).failed_expectations == ("late", "absent")
    assert rows("runs/built", query) == outcomes


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT verdikt = 'yes' FROM findings", "verdikt"),
        ("SELECT verdict FROM findings", "not true or false"),
        ("DELETE FROM runs", "syntax error"),
        ("SELECT true FROM 'examples.csv'", "disabled"),
    ],
)
def test_check_tries_each_expectation(study, query, message):
    with pytest.raises(UserError, match=f"expect.it: .*{message}"):
        studyc.check(study | {"expect": {"it": query}})
