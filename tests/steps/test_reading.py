"""Sites, positions and encoders, from a study's keys to its arrays and tables."""

import re

import numpy as np
import pytest
import torch
import transformers

import studyc
from studyc.api.arrays import compute
from studyc.api.preparing import prepare, read
from studyc.core.sites import PARTS_BY_HEAD, PATTERNS, WHOLE_PARTS, Site, sites_named
from studyc.models.checkpoints import model_class
from studyc.models.devices import choose_hardware
from studyc.planning.planner import Planner
from tests.models.hooks import run_hooked
from tests.support.models import byte_tokenizer, save_model, tiny_of_family, wordpiece_tokenizer
from tests.support.running import changed, run_study
from tests.support.studies import QUICK, built_study

pytestmark = pytest.mark.slow

ROWS = [
    {"before": "the cat", "word": "unseens", "after": "sat on the mat ."},
    {"before": "the cat", "word": "ran", "after": "on ."},
    {"before": "a dog is on", "word": "unseen", "after": "mats"},
]
POSITIONS = ["last", "field:word", "first:word", "after:word", "mean:word", "mean"]
POSITIONS += ["token:0", "token:2", "token:-1"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    def saved(kind, tokenizer):
        return str(save_model(tmp_path_factory.mktemp(kind), tiny_of_family(kind), tokenizer))

    return {
        "bert": saved("bert", wordpiece_tokenizer()),
        "roberta": saved("roberta", wordpiece_tokenizer()),
        "llama": saved("llama", byte_tokenizer(adds_start=True)),
        "mixtral": saved("mixtral", byte_tokenizer()),
    }


def words_study(source, **task):
    task = {"examples": {"rows": ROWS}, "prompt": "{before} {word} {after}"} | task
    return {
        "studyc": 1,
        "name": "words",
        "models": {"m": {"source": source, "layers": [1], "dtype": "float32"}},
        "tasks": {"t": {"concepts": {"word": {}}} | task},
        "probes": {"p": {"type": "centroid", "diagnostics": False}},
        "thresholds": dict(QUICK),
    }


def positions_by_hand(tokenizer, row):
    """The tokens, and each position's among them, from the lengths of growing texts."""

    def count(text):
        return len(tokenizer(text, add_special_tokens=False).input_ids)

    text = "{before} {word} {after}".format(**row)
    whole = tokenizer(text, return_special_tokens_mask=True)
    own = [i for i, added in enumerate(whole.special_tokens_mask) if not added]
    word = own[count(row["before"]) : count(f"{row['before']} {row['word']}")]
    word = [at for at in word if tokenizer.decode(whole.input_ids[at]).strip()]
    found = own[-1:], word[-1:], word[:1], [word[-1] + 1], word, own, [0], [2], [-1]
    return whole.input_ids, dict(zip(POSITIONS, found, strict=True))


HUB = "openai-community/gpt2 EleutherAI/pythia-160m HuggingFaceTB/SmolLM2-135M"
HUB += " google-bert/bert-base-cased"


@pytest.mark.parametrize(
    "source",
    ["bert", "roberta", "llama", *(pytest.param(m, marks=pytest.mark.hub) for m in HUB.split())],
)
def test_every_site_and_position_equals_plain_hooks(source, models, tmp_path):
    source = models.get(source, source)
    checked = read(words_study(source, read_at=POSITIONS))
    ready = prepare(checked, tmp_path, choose_hardware("cpu"))
    planner, [model] = Planner(checked, ready.models), ready.models
    last = model.origin.checkpoint.n_layers - 1
    sites = sites_named([*WHOLE_PARTS, *PARTS_BY_HEAD], [last - 1, last], model.extents)
    sites = [site for site in sites if site.part in model.extents.keys() - PATTERNS]
    sites = [site for site in sites if site.head in (0, model.extents[site.part].heads - 1)]
    points = {point.read_at: point for point in planner.points("m", "t")}
    steps = {(at, site): planner.activations(points[at], site) for at in points for site in sites}
    compute(ready, planner.draft.freeze(), "cpu")
    found = {key: ready.index.read(step).arrays["activations"] for key, step in steps.items()}

    kind = model_class(transformers.AutoConfig.from_pretrained(source))
    module = kind.from_pretrained(source, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    for index, row in enumerate(ROWS):
        tokens, places = positions_by_hand(tokenizer, row)
        expected, _ = run_hooked(module, tokens)
        for (at, site), rows in found.items():
            right = expected[site][places[at]].mean(0).numpy()
            # In Pythia's late heads, the order of a sum moves the third digit.
            assert np.linalg.norm(rows[index] - right) < 5e-3 * np.linalg.norm(right), (at, site)
    if not model.is_encoder:
        parts = Site(last - 1), Site(last, "attention"), Site(last, "mlp")
        total = sum(found["last", site] for site in parts)
        np.testing.assert_allclose(total, found["last", Site(last)], atol=1e-3)


def test_activations_come_from_the_cache_of_a_run_with_nan_where_a_position_is_lacking(
    models, tmp_path, monkeypatch
):
    study = words_study(models["bert"], read_at="token:8")
    run_study(study, out=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("studyc.models.language_model.LanguageModel.load", None)
        rows = studyc.activations(study, out=tmp_path)
    assert rows.shape == (3, 32)
    assert np.isnan(rows).any(axis=1).tolist() == [False, True, False]
    other = studyc.activations(study, out=tmp_path, layer=0, site="head:3", read_at="after:after")
    assert other.shape == (3, 8)
    assert np.isnan(other).all(), "only `token:N` reaches [SEP]"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer": 2}, "no layer `2`"),
        ({"model": "n"}, "no model `n`"),
        ({"site": "heads"}, "several sites"),
        ({"site": "head:4"}, "to `head:3`"),
        ({"site": "lung"}, "is no site"),
        ({"read_at": "first:wort"}, "no field `wort`"),
        ({"read_at": None}, "name the `read_at`"),
    ],
)
def test_activations_name_what_is_wrong(arguments, message, models, tmp_path):
    study = words_study(models["bert"], read_at=["last", "mean"])
    with pytest.raises(studyc.UserError, match=re.escape(message)):
        studyc.activations(study, out=tmp_path, **{"read_at": "last"} | arguments)


@pytest.mark.parametrize(("name", "distinct"), [("llama", 2), ("bert", 3)])
def test_an_equal_prefix_is_one_activation_only_in_a_causal_model(name, distinct, models, tmp_path):
    study = words_study(models[name], read_at="field:before", concepts={"before": {}})
    run_study(changed(study, "thresholds.min_examples_per_value", 1), out=tmp_path)
    assert studyc.sql(tmp_path, "SELECT n_rows FROM decodability").rows == [(distinct,)]


def test_an_encoder_answers_at_its_mask(models, tmp_path):
    module = transformers.AutoModelForMaskedLM.from_pretrained(models["bert"])
    tokenizer, rows = wordpiece_tokenizer(), []
    module.cls.predictions.bias.data[24:] = module.cls.predictions.bias.data[:5] = -99
    module.cls.predictions.bias.data[22:24] = -99  # so that it answers with a whole word
    for n in range(10):
        tokens = tokenizer(f"{n} is [MASK] .", return_tensors="pt").input_ids
        top = tokenizer.decode(module(tokens).logits[0, 3].argmax())
        rows.append({"n": n, "due": top if n % 2 else "yes" if top == "no" else "no"})
    rows.append({"n": 0, "due": "unseen"})
    task = {"examples": {"rows": rows}, "prompt": "{n} is {mask} .", "answer": "due"}
    source = str(save_model(tmp_path / "model", module, tokenizer))
    study = words_study(source, **task, concepts={"n": {}}, read_at=["field:mask", "answer:0"])
    run_study(study, out=tmp_path)
    found = studyc.sql(tmp_path, "SELECT correct, eligible FROM examples ORDER BY example").rows
    assert found == [(False, True), (True, True)] * 5 + [(False, False)]
    assert "several tokens" in str(studyc.sql(tmp_path, "FROM warnings").rows)
    at_mask = (
        studyc.activations(study, out=tmp_path, read_at=at) for at in ("answer:0", "token:3")
    )
    np.testing.assert_allclose(*at_mask, atol=1e-5)


def test_an_encoder_without_its_head_is_read_and_gives_no_answers(tmp_path):
    source = save_model(tmp_path / "m", tiny_of_family("bert").bert, wordpiece_tokenizer())
    assert studyc.activations(words_study(str(source)), out=tmp_path).shape == (3, 32)
    study = words_study(str(source), prompt="{word} {mask}", answer="'yes'")
    with pytest.raises(studyc.UserError, match="no output layer"):
        run_study(study, out=tmp_path)


@pytest.mark.parametrize(
    ("name", "task", "probe", "message"),
    [
        ("mixtral", {}, {"sites": "neurons"}, "no site `neurons`, since its MLPs are mixtures"),
        ("llama", {}, {"sites": "key:2"}, "`key:0` to `key:1`"),
        ("llama", {"prompt": "{word} {mask}"}, {}, "causal model, which has no `{mask}`"),
        ("bert", {"answer": "word"}, {}, "answers only at a mask"),
        ("bert", {"chat": True}, {}, "holds no chat"),
        ("bert", {"prompt": "{word} {mask}{mask}"}, {}, "at most one"),
        ("bert", {"prompt": "{word} {mask}", "answer": "'zebra'"}, {}, "no tokens for the answer"),
        ("bert", {"prompt": "{word} {mask}at", "answer": "'c'"}, {}, "shares a token"),
        ("bert", {"prompt": "{word} {mask}", "answer": "word"}, {"settings": "answer"}, "encoder"),
        ("llama", {"answer": "word"}, {"settings": "answer", "sites": "heads"}, "is not in"),
        ("roberta", {"prompt": "{word}" + " a" * 506}, {}, "the 510 tokens"),
    ],
)
def test_plan_refuses(name, task, probe, message, models):
    study = words_study(models[name], **task)
    study["probes"]["p"] |= probe
    with pytest.raises(studyc.UserError, match=re.escape(message)):
        studyc.plan(study)


def test_plan_counts_every_head_at_its_own_width(models, monkeypatch, tmp_path):
    rows = {"grid": {"word": "0..1", "n": "0..4999"}}
    study = words_study(models["llama"], examples=rows, prompt="{word}{n}")
    heads = changed(changed(study, "probes.p.sites", ["heads", "keys"]), "models.m.layers", "all")
    preview = studyc.plan(heads)
    assert preview.cells == 2 * (4 + 2)
    assert preview.footprint.disk_least == (preview.cells + 1) * 10_000 * 12 * 4
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 10**6}))
    with pytest.raises(studyc.UserError, match="needs at least"):
        run_study(heads, out=tmp_path)


def test_an_untrained_model_follows_the_seed_alone(models, tmp_path):
    trained = words_study(models["llama"])
    untrained = changed(changed(trained, "models.m.untrained", True), "seed", 2)
    studies = trained, untrained, untrained, changed(untrained, "seed", 1)
    found = [studyc.activations(s, out=tmp_path / str(i)) for i, s in enumerate(studies)]
    assert [np.allclose(found[1], each) for each in found] == [False, True, True, False]


def test_sites_reach_the_verdicts_the_scores_and_the_report(built_model, tmp_path):
    """The built model's blocks add nothing, so only its embeddings hold and use the concept."""
    study = changed(built_study(built_model), "probes.geometry.sites", ["embeddings", "mlp"])
    study["probes"]["geometry"]["concepts"] = ["u"]
    study["probes"]["means"] = {"type": "linear", "fit": "mean_difference", "concepts": ["u"]}
    study["probes"]["means"] |= {"sites": ["residual", "values"], "control": False}
    page = studyc.run(study, out=tmp_path).report.read_text("utf-8")
    query = "SELECT layer, site, decodable IS TRUE, causally_active FROM verdicts ORDER BY cell"
    assert studyc.sql(tmp_path, query).rows == [
        (-1, "embeddings", True, True),
        (0, "mlp", False, None),
    ]
    scored = studyc.sql(tmp_path, "SELECT site FROM scores WHERE accuracy > 0.2 ORDER BY cell").rows
    assert scored == [("residual",), ("value:0",), ("value:1",)]
    assert "By head" in page
    assert studyc.figure(tmp_path, "claims", site="mlp").to_dict()


def test_a_probe_passes_between_tasks_of_stored_activations(tmp_path):
    rng = np.random.default_rng(0)
    signs = np.tile([-3.0, 3.0], 50)[:, None]
    for name, sign in {"a": 1, "same": 1, "flipped": -1}.items():
        np.savez(tmp_path / name, **{"4": sign * signs + rng.normal(size=(100, 5))})
    task = {"examples": {"grid": {"n": "0..49", "y": [0, 1]}}, "concepts": {"y": {}}}
    files = {name: str(tmp_path / f"{name}.npz") for name in ("a", "same", "flipped")}
    probe = {"type": "linear", "fit": "mean_difference", "tasks": "a", "test_on": [*files][1:]}
    study = {"studyc": 1, "name": "s", "models": {"m": {"activations": files}}}
    study |= {"tasks": dict.fromkeys(files, task), "probes": {"p": probe}}
    run_study(study, out=tmp_path)
    scores = studyc.sql(tmp_path, "SELECT test_task, accuracy FROM scores").rows
    assert dict(scores) == {"a": 1, "same": 1, "flipped": 0}
    found = studyc.activations(study, task="same", out=tmp_path)
    np.testing.assert_array_equal(found, np.load(files["same"])["4"])

    np.savez(tmp_path / "same", **{"4": np.ones((100, 6))})
    with pytest.raises(studyc.UserError, match="other layers or widths"):
        studyc.check(study)
