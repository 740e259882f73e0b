"""Each field of a study is changed in turn, and must move the keys that read it and no others."""

import json
import random
import shutil
from dataclasses import make_dataclass
from functools import cache
from types import MappingProxyType

import numpy as np
import pytest
import torch
from transformers import AutoConfig

from docs.generate import SECTIONS
from studyc.api.preparing import prepare, read
from studyc.engine.keys import key_of, recipe_of
from studyc.models.devices import Hardware
from studyc.spec.composing import thresholds_model
from studyc.spec.thresholds import Thresholds
from studyc.steps.concept import StoreConcept
from tests.support.models import mingpt_state
from tests.support.planted import save_autoencoder
from tests.support.running import changed, write_study
from tests.support.studies import built_study, full_study

pytestmark = pytest.mark.slow

READ, TABLE, PLAYED = "tasks.read.", "tasks.table.", "tasks.played.examples.othello."
CHAT, CONTRASTED = "tasks.chat.", "tasks.contrasted."
PATCH, ABLATE, STEER = "interventions.patch.", "interventions.ablate.", "interventions.steer."
TALK, SAID = "tasks.talk.", "{few_shot}{a}"
FIXED, CIRCUIT = "interventions.fixed.through.", "interventions.circuit."

# A field, where it is changed and to what, and the kinds of step that read the change.
# A dash means that steps are dropped, and that none is new.
EDITS = [
    ("Study.name", "name", "other", ""),
    (
        "Study.seed",
        "seed",
        1,
        "concept decodability legal_moves split strict_decodability strict_shape synthesize "
        "tokenize units unseen values",
    ),
    ("Model.source", "models.built.source", "moved", ""),
    ("Model.source", "models.built.source", "retrained", "tokenize"),
    ("Model.source", "models.gpt.source", "deeper.ckpt", "legal_moves train"),
    ("Model.activations", "models.stored.activations", "copy.npz", ""),
    ("Model.activations", "models.stored.activations", "other.npz", "import"),
    (
        "Model.layers",
        "models.built.layers",
        [0, 1],
        "average capture centroid_evidence differences predictions validation_pairs",
    ),
    ("Model.dtype", "models.built.dtype", "float32", ""),
    ("Model.dtype", "models.built.dtype", "bfloat16", "capture grade"),
    ("Model.bos", "models.built.bos", False, "tokenize"),
    ("Model.untrained", "models.built.untrained", True, "capture grade"),
    ("Model.tasks", "models.code.tasks", ["listed", "more"], "differences predictions synthesize"),
    ("Synthetic.concept", "models.code.synthetic.concept", "v", "synthesize"),
    ("Synthetic.width", "models.code.synthetic.width", 9, "synthesize"),
    ("Task.constants", READ + "constants.letter", "b", "tokenize"),
    ("Task.constants", READ + "constants.unread", 1, ""),
    ("Task.prompt", READ + "prompt.plain", "t{u}{v}{n} ?", "tokenize"),
    ("Task.prompt", READ + "prompt", {"renamed": "t{u}{v}{n}"}, "effects steering_effects"),
    (
        "Examples.random_tokens",
        "tasks.drawn.examples",
        {"grid": {"tokens": "0..9"}},
        "keep tokenize",
    ),
    ("RandomTokens.n", "tasks.drawn.examples.random_tokens.n", 12, "keep tokenize"),
    ("RandomTokens.length", "tasks.drawn.examples.random_tokens.length", 4, "tokenize"),
    ("AttentionProbe.to", "probes.looks.to", "induction", "attention"),
    ("KnockoutIntervention.to", "interventions.blocked.to", "token:-1", "replace"),
    ("AblateIntervention.into", "interventions.zeroed.into", "logits", "replace"),
    ("CircuitIntervention.counterfactual", CIRCUIT + "from", "other", "circuit_pairs"),
    ("CircuitIntervention.method", CIRCUIT + "method", "eap", "edge_scores"),
    ("CircuitIntervention.steps", CIRCUIT + "steps", 2, "edge_scores"),
    ("CircuitIntervention.level", CIRCUIT + "level", "nodes", "edge_scores"),
    ("CircuitIntervention.sizes", CIRCUIT + "sizes", 3, "circuits"),
    ("CircuitIntervention.measure", CIRCUIT + "measure", "loss", "edge_scores"),
    ("CircuitIntervention.part", CIRCUIT + "part", "all", "circuit_pairs"),
    ("CircuitIntervention.where", CIRCUIT + "where", "u > 0", "circuit_pairs"),
    ("CircuitIntervention.examples", CIRCUIT + "examples", 5, "circuit_pairs"),
    ("SimilarityProbe.examples", "probes.alike.examples", 9, "similarity"),
    ("LinearProbe.test_on_models", "probes.chat.test_on_models", ["copy"], "model_transfer"),
    ("Task.chat", READ + "chat", True, "tokenize"),
    ("Task.system", CHAT + "system", "Be brief.", "tokenize"),
    ("Task.chat_options", CHAT + "chat_options", {"date": "2024-07-26"}, "tokenize"),
    ("Task.spelling", READ + "spelling", "exact", "tokenize"),
    ("Task.answer", READ + "answer", ["letter + str(u)", "letter"], "tokenize"),
    ("Task.answer", READ + "answer", "f'a{u}'", ""),
    ("Task.answer", READ + "answer", "f'a{v}'", "tokenize"),
    ("Task.match", READ + "match", "whole", "capture grade"),
    ("Task.keep", READ + "keep", "all", "keep"),
    ("Task.single_token", READ + "single_token", True, "keep"),
    ("Task.read_at", READ + "read_at", "field:u", "capture example_tokens split"),
    ("Task.unit", READ + "unit", "v", "pairs units"),
    ("Concept.unit", READ + "concepts.u.unit", "v", "units"),
    ("Task.include", READ + "include", "changed.yaml", "concept"),
    ("Task.thresholds", TABLE + "thresholds.evidence_bar", 9, "shape"),
    ("Examples.grid", READ + "examples.grid.v", [0, 1, 2, 3, 4], ""),
    ("Examples.grid", READ + "examples.grid.n", [0, 2], "tokenize"),
    (
        "Examples.rows",
        "tasks.listed.examples.rows",
        [{"u": u, "v": 0} for u in range(5)],
        "keep text_baseline tokenize values",
    ),
    ("Examples.file", TABLE + "examples.file", "copy.csv", ""),
    ("Examples.file", TABLE + "examples.file", "other.csv", "concept keep"),
    ("Examples.delimiter", TABLE + "examples.delimiter", ";", ""),
    ("Examples.delimiter", "tasks.lines.examples.delimiter", ";", "synthesize"),
    ("Examples.format", TABLE + "examples.format", "csv", ""),
    ("Examples.header", CHAT + "examples.header", ["u", "text"], "tokenize"),
    ("Examples.quote", CHAT + "examples.quote", "none", "tokenize"),
    ("Examples.rows_at", "tasks.keyed.examples.rows_at", "test", "synthesize values"),
    ("Examples.store", TABLE + "examples.store", "used", "keep"),
    ("Examples.columns", READ + "examples.columns.sum", "u - v", "concept tokenize units values"),
    ("Examples.decimal", "tasks.more.examples.decimal", ",", "keep"),
    ("Examples.encoding", TABLE + "examples.encoding", "cp1252", ""),
    ("Examples.encoding", "tasks.more.examples.encoding", "cp1252", "synthesize"),
    ("Examples.text", TABLE + "examples.text", ["version", "u"], "keep"),
    ("Examples.columns", READ + "examples.columns.unread", "u", ""),
    ("Examples.columns", TABLE + "examples.columns", {"unread": "u"}, ""),
    ("Examples.where", READ + "examples.where", "sum <= 12", ""),
    ("Examples.where", READ + "examples.where", "sum < 12", "concept tokenize units values"),
    ("Examples.sample", READ + "examples.sample", 91, "concept tokenize units values"),
    ("Subset.n", READ + "examples.sample", {"n": 89}, "concept tokenize units values"),
    ("Subset.by", READ + "examples.sample", {"n": 9, "by": "u"}, "concept tokenize units values"),
    ("Othello.games", PLAYED + "games", 21, "legal_moves unseen"),
    ("Othello.file", "tasks.recorded.examples.othello.file", "other.txt", "legal_moves unseen"),
    ("Othello.encoding", "tasks.recorded.examples.othello.encoding", "cp1252", ""),
    ("Othello.boards", "tasks.coded.examples.othello.boards", "independent", "unseen"),
    ("Othello.labels", PLAYED + "labels", "parity", "legal_moves unseen"),
    ("Split.by", READ + "split.by", "u", "split"),
    ("Split.validation", READ + "split.validation", 0.15, "split"),
    ("Split.test", READ + "split.test", 0.3, "split"),
    ("Concept.value", READ + "concepts.half", "int(u > 4)", ""),
    ("Concept.value", READ + "concepts.half", "u % 2", "concept"),
    ("Concept.joint", READ + "concepts.both.joint", ["v", "half"], "concept"),
    ("Concept.roles", READ + "concepts.pair.roles", ["v", "u"], "values"),
    ("Concept.kind", "tasks.listed.concepts.v.kind", "continuous", "units values"),
    ("Concept.bins", TABLE + "concepts.mass.bins", [0, 2, 3], "concept"),
    ("Concept.order", TABLE + "concepts.word.order", ["b", "a"], "concept"),
    (
        "Concept.related",
        READ + "concepts.u.related",
        ["half"],
        "ownership strict_causal_use strict_ownership",
    ),
    ("Concept.periods", READ + "concepts.u.periods", [5], "shape steering strict_shape"),
    ("Concept.tags", READ + "concepts.u.tags", ["digit"], ""),
    ("CentroidProbe.models", "probes.geometry.models", ["built"], "discoveries verdicts"),
    ("LinearProbe.tasks", "probes.baseline.tasks", ["listed", "more"], "differences predictions"),
    (
        "CentroidProbe.layers",
        "probes.geometry.layers",
        [0],
        "centroid_evidence discoveries verdicts",
    ),
    (
        "CentroidProbe.concepts",
        "probes.geometry.concepts",
        ["mass"],
        "centroid_evidence discoveries superposition verdicts",
    ),
    ("LinearProbe.sites", "probes.chat.sites", ["residual", "mlp"], "capture predictions"),
    ("CentroidProbe.claims", "probes.geometry.claims", ["shape"], "centroid_evidence verdicts"),
    (
        "CentroidProbe.settings",
        "probes.geometry.settings",
        ["norm"],
        "decodability strict_decodability strict_shape",
    ),
    ("CentroidProbe.strict", "probes.geometry.strict", False, "centroid_evidence verdicts"),
    (
        "CentroidProbe.intervene_on",
        "probes.geometry.intervene_on",
        ["u"],
        "centroid_evidence verdicts",
    ),
    ("CentroidProbe.diagnostics", "probes.geometry.diagnostics", False, "-"),
    ("LinearProbe.test_on", "probes.linear.test_on", [], "-"),
    ("LinearProbe.bias", "probes.linear.bias", True, "cross_validate train"),
    ("LinearProbe.standardize", "probes.linear.standardize", False, "cross_validate train"),
    ("LinearProbe.control", "probes.linear.control", False, "score"),
    ("LinearProbe.predictions", "probes.linear.predictions", True, "predictions"),
    ("LinearProbe.fit", "probes.linear.fit", "mean_difference", "cross_validate train"),
    ("LinearProbe.svd_ranks", "probes.linear.svd_ranks", [1], "score"),
    ("TprProbe.role_dim", "probes.tpr.role_dim", [1], "train"),
    ("TprProbe.row_dim", "probes.board.row_dim", 3, "train"),
    ("TprProbe.column_dim", "probes.board.column_dim", 3, "train"),
    ("TprProbe.filler_dim", "probes.tpr.filler_dim", 2, "train"),
    ("TprProbe.compare_to", "probes.tpr.compare_to", None, "-"),
    ("Examples.first", READ + "examples.first", 60, "concept tokenize units values"),
    ("Split.given", "tasks.keyed.split.given", "'test' if note == 'a' else 'train'", "split"),
    ("Split.folds", READ + "split.folds", 3, "cross_validate"),
    (
        "Concept.vector",
        "tasks.listed.concepts.point",
        {"vector": ["u", "v"]},
        "differences predictions values",
    ),
    ("LinearProbe.codelength", "probes.linear.codelength", True, "code_length"),
    ("ControlTask.by", "probes.chat.control", {"by": "text"}, "units values"),
    ("MlpProbe.hidden", "probes.deep.hidden", 3, "cross_validate train"),
    ("LinearProbe.pool", "probes.watch.pool", "attention", "train_pooled"),
    ("Window.window", "probes.watch.pool", {"window": 2}, "train_pooled"),
    ("LinearProbe.false_positive_rate", "probes.watch.false_positive_rate", 0.1, "calibrate"),
    ("TopExamplesProbe.top", "probes.top.top", 3, "top_examples"),
    ("TopExamplesProbe.quantiles", "probes.top.quantiles", 3, "top_examples"),
    ("TopExamplesProbe.context", "probes.top.context", 3, "top_examples"),
    ("TopExamplesProbe.features", "probes.top.features", [1], "listed_features"),
    ("TopExamplesProbe.through", "probes.direction.through", "plain", "top_examples"),
    ("PcaProbe.rank", "probes.spread.rank", 3, "components"),
    ("DistanceProbe.rank", "probes.syntax.rank", 3, "fit_distances"),
    ("Study.question", "question", "Why?", ""),
    ("Task.foil", CONTRASTED + "foil", "'a9'", "tokenize"),
    ("Counterfactual.set", CONTRASTED + "counterfactuals.next.set", {"u": 5}, "tokenize"),
    ("Counterfactual.differs_in", CONTRASTED + "counterfactuals.other.differs_in", "n", "tokenize"),
    ("Counterfactual.same", CONTRASTED + "counterfactuals.other.same", ["n"], "tokenize"),
    ("LensProbe.measure", "probes.lens.measure", "kl", "lens"),
    ("LensProbe.top", "probes.lens.top", 2, "lens"),
    ("PatchIntervention.counterfactual", PATCH + "from", "other", "pairs"),
    ("PatchIntervention.restore", PATCH + "restore", True, "pairs"),
    ("PatchIntervention.together", ABLATE + "together", [{"layer": 1, "site": "mlp"}], "average"),
    ("Member.layer", ABLATE + "together", [{"layer": 1}], ""),
    ("Member.layer", ABLATE + "together", [{"site": "embeddings"}], "average"),
    ("Member.site", ABLATE + "together", [{"layer": 1, "site": "mlp"}], "average"),
    ("Counterfactual.noise", CONTRASTED + "counterfactuals.blurred.noise", 2, "tokenize"),
    ("Counterfactual.at", CONTRASTED + "counterfactuals.blurred.at", "last", "tokenize"),
    ("Task.too_long", READ + "too_long", "truncate", "tokenize"),
    ("PatchIntervention.where", PATCH + "where", "v > 5", "pairs"),
    ("PatchIntervention.window", "interventions.zeroed.window", 2, "replace"),
    ("PatchIntervention.from_model", "interventions.noised.from_model", "twin", "tokenize"),
    ("PatchIntervention.counterfactual", "interventions.noised.from", "next", "replace"),
    ("Task.messages", TALK + "messages", [{"role": "user", "content": SAID}] * 2, "tokenize"),
    ("Message.role", TALK + "messages", [{"role": "system", "content": SAID}], "tokenize"),
    ("Message.content", TALK + "messages", [{"role": "user", "content": f"{SAID}?"}], "tokenize"),
    ("FewShot.n", TALK + "few_shot.n", 2, "tokenize"),
    ("FewShot.template", TALK + "few_shot.template", "{a};", "tokenize"),
    ("Task.choices", TALK + "choices", "[a, a + 2]", "tokenize"),
    ("Generation.tokens", TALK + "generate.tokens", 4, "tokenize"),
    ("Generation.stop", TALK + "generate.stop", ".", "generate"),
    ("Generation.temperature", TALK + "generate.temperature", 0.5, "generate"),
    ("Generation.samples", TALK + "generate.samples", 2, "generate"),
    ("Task.measures", TALK + "measures.long", "len(output) > 2", "outputs"),
    ("Classifier.classifier", TALK + "measures.judged.classifier", "other-judge", "outputs"),
    ("Classifier.label", TALK + "measures.judged.label", "LABEL_1", "outputs"),
    ("Top.top", "interventions.best.together.top", 1, "rank_sites"),
    ("Top.of", "interventions.best.together.of", "zeroed", "rank_sites"),
    ("AllBut.all_but", "interventions.rest.together.all_but", [{"layer": 1}], "replace"),
    ("FixedSubspace.probe", FIXED + "probe", "linear", "replace"),
    ("FixedSubspace.layer", FIXED + "layer", 0, ""),
    ("FixedSubspace.task", FIXED + "task", "read", ""),
    ("FixedSubspace.file", "interventions.saved.through.file", "other.npy", "directions"),
    ("PatchIntervention.at", PATCH + "at", "all", "pairs"),
    ("PatchIntervention.part", PATCH + "part", "test", "pairs"),
    ("PatchIntervention.measure", PATCH + "measure", "log_probability", "replace"),
    ("PatchIntervention.method", PATCH + "method", "exact", "replace"),
    ("PatchIntervention.examples", PATCH + "examples", 7, "pairs"),
    ("PatchIntervention.by_example", PATCH + "by_example", False, "effects"),
    (
        "PatchIntervention.through",
        "interventions.inside.through",
        "geometry",
        "fit_centroids values",
    ),
    ("AblateIntervention.path", ABLATE + "path", "direct", "replace"),
    ("AblateIntervention.replacement", ABLATE + "with", "resample", "pairs"),
    ("PatchIntervention.audit", "interventions.inside.audit", False, "effects"),
    ("AblateIntervention.counterfactual", ABLATE + "from", "next", "pairs"),
    ("DasProbe.counterfactual", "probes.search.from", "other", "capture tokenize"),
    ("DasProbe.rank", "probes.search.rank", 2, "das"),
    ("DasProbe.aim", "probes.search.aim", "foil", "das_pairs"),
    ("DasProbe.control", "probes.search.control", False, "search_evidence"),
    ("DasProbe.steps", "probes.search.steps", 9, "das"),
    ("DasProbe.batch_size", "probes.search.batch_size", 9, "das"),
    ("DasProbe.learning_rate", "probes.search.learning_rate", 0.1, "das"),
    ("LeaceProbe.measure", "probes.eraser.measure", "accuracy", "erasure_loss"),
    ("LeaceProbe.random_erasers", "probes.eraser.random_erasers", 2, "erasure_loss"),
    (
        "SaeProbe.source",
        "probes.features.source",
        "other-sae",
        "listed_features rank_features reconstruct",
    ),
    ("SaeProbe.top", "probes.features.top", 2, "rank_features"),
    (
        "SaeProbe.centre",
        "probes.features.centre",
        True,
        "listed_features rank_features reconstruct",
    ),
    ("SteerIntervention.toward", "interventions.toward.toward", 4, "steering"),
    ("SteerIntervention.by", STEER + "by", 3, "steering"),
    ("SteerIntervention.concept", STEER + "concept", "half", "values"),
    ("SteerIntervention.along", STEER + "along", "ring", "steering"),
    ("SteerIntervention.direction", "interventions.push.direction", 2, "steering"),
    ("SteerIntervention.scales", STEER + "scales", 3, "steering"),
    ("SteerIntervention.generate", STEER + "generate", 3, "steering"),
    ("EditIntervention.probes", "interventions.edit.probes", ["linear"], "steer"),
    ("EditIntervention.layers", "interventions.squares.layers", [0], "steer"),
    ("EditIntervention.sites", "interventions.squares.sites", "mlp", "train"),
    ("EditIntervention.roles_changed", "interventions.edit.roles_changed", 2, "steer"),
    ("EditIntervention.scales", "interventions.edit.scales", [2, 1], ""),
    ("EditIntervention.scales", "interventions.edit.scales", [1, 3], "steer"),
    ("EditIntervention.relative", "interventions.edit.relative", True, "steer"),
    ("EditIntervention.examples", "interventions.edit.examples", 5, "steer"),
]
# The kinds of step, and the thresholds that they read. Those that none reads are used by views.
THRESHOLDS = {
    "decodability": "min_examples_per_value permutations rank_percentile",
    "verdicts": "imbalance_ratio tier_a_fdr causal_level causal_level_high",
    "periodicity shape": (
        "period_min_values period_bin_tolerance period_power_margin period_multiples period_min "
        "period_max"
    ),
    "mahalanobis shape": "sample_covariance_ratio",
    "shape": (
        "noise_floor alpha_min alpha_max alpha_points ribbon_cross_variance concentric_drift "
        "curvature_floor evidence_bar evidence_bar_few_values few_values min_alignment"
    ),
    "tier": (
        "folds held_out_factor stability_alphas stability_seeds period_jitter jitter_draws "
        "jitter_bootstraps lead_standard_errors shape_permutations alignment_weight "
        "dimension_agreement dimension_neighbours dimension_examples"
    ),
    "dissect": "differing_share",
    "replace steering": "random_directions",
    "replace": "random_sets",
    "ownership": "span_tolerance",
    "causal_use strict_causal_use": "ablation_examples",
    "causal_use": "random_controls patching_pairs ablation_seed patching_seed",
    "strict_shape": (
        "strict_bar strict_min_values strict_max_values strict_max_periods strict_ring_share "
        "strict_closing_gap"
    ),
    "strict_decodability strict_shape": "strict_level strict_permutations",
    "strict_ownership": "strict_owned_share strict_inherited_share",
    "strict_causal_use": "strict_controls strict_bootstraps strict_causal_level",
    "lda": (
        "lda_permutations lda_folds lda_examples lda_shrinkage_ratio lda_diagonal_load "
        "lda_agreement lda_partial_agreement"
    ),
    "marchenko_pastur": "marchenko_pastur_limit",
    "superposition": (
        "superposition_pairs superposition_percentile superposition_margin superposition_fdr"
    ),
    "distances": "distance_examples distance_tolerance",
    "periodicity": "circle_permutations circle_level circle_power_share circle_roundness",
    "discoveries": "circle_fdr mahalanobis_fdr",
    "mahalanobis": (
        "ledoit_wolf_ratio mahalanobis_ridge mahalanobis_permutations mahalanobis_bootstraps "
        "mahalanobis_correlation mahalanobis_lower_end"
    ),
    "mahalanobis strict_causal_use strict_ownership": "interval_level",
    "": "concept_resamples retention_min_change other_fdrs delta_margin strict_leak_margin",
    "floors": "other_floors",
    "train_pooled": "pooled_steps",
    "capture_tokens": "kept_megabytes",
    "cross_validate train train_pooled": (
        "learning_rate weight_decay batch_size validate_every patience min_improvement max_epochs "
        "max_steps ridge_penalties logistic_penalties penalty_folds"
    ),
    "score": "small_data",
    "circuit_results effects steering_effects": "effect_level",
    "circuit_results": "faithful_within",
    "circuits": "random_circuits",
    "effects steering_effects": "damaging_perplexity damaging_repetition",
    "edge_checks largest": "gradient_checks",
    "embeddings": "isomap_neighbours",
    "legal_moves steer": "move_probability",
}


@pytest.fixture(scope="module")
def world(tmp_path_factory, built_model):
    folder = tmp_path_factory.mktemp("keys")
    for name in ("model", "moved", "retrained"):
        shutil.copytree(built_model, folder / name)
    study = full_study(folder)
    (folder / "retrained/model.safetensors").write_bytes(b"other weights")
    torch.save(mingpt_state(layers=3), folder / "deeper.ckpt")
    shutil.copy(folder / "acts.npz", folder / "copy.npz")
    np.savez(folder / "other.npz", **dict.fromkeys("01", np.ones((40, 6))))
    table = (folder / "table.csv").read_text()
    (folder / "copy.csv").write_text("\ufeff" + table.replace(";", "\t") + "\n\n", "utf-8")
    (folder / "other.csv").write_text(table.replace(";a;", ";b;", 1))
    (folder / "more.csv").write_text("u;v;note;size\n" + "0;0;é;1,5\n1;1;è;2,5\n" * 5, "utf-8")
    (folder / "other.txt").write_text("f5d6c3\nf5f6e6\n")
    (folder / "changed.yaml").write_text("half: {value: u // 4, tags: [core]}")

    study["probes"]["geometry"]["diagnostics"] = True
    study["tasks"]["listed"]["concepts"]["v"] = {}
    concepts = {"u": {}, "v": {}, "note": {}}
    study["tasks"]["more"] = {"examples": {"file": "more.csv"}, "concepts": concepts}
    study["tasks"]["coded"] = {"examples": {"othello": {"games": 9}}}
    study["models"]["notes"] = {"synthetic": {"concept": "note", "width": 4}, "tasks": ["more"]}
    study["models"]["boards"] = {"synthetic": {"concept": "board", "width": 4}, "tasks": ["coded"]}
    study["probes"]["baseline"]["models"] += ["notes", "boards"]
    (folder / "chat.csv").write_text('"a"\t0\n"b"\t1\n' * 5)
    listed = {"file": "chat.csv", "format": "tsv", "header": ["text", "u"]}
    study["tasks"]["chat"] = {"examples": listed, "prompt": "{text}", "chat": True}
    study["tasks"]["chat"]["concepts"] = {"u": {}}
    study["models"]["built"]["tasks"].append("chat")
    study["probes"]["chat"] = {"type": "linear", "tasks": ["chat"]}
    rows = [{"note": "ab"[i % 2]} for i in range(9)]
    (folder / "keyed.json").write_text(json.dumps({"train": rows, "test": rows[1:]}))
    keyed = {"file": "keyed.json", "rows_at": "train"}
    study["tasks"]["keyed"] = {"examples": keyed, "concepts": {"note": {}}}
    study["models"]["notes"]["tasks"].append("keyed")
    (folder / "lines.csv").write_text("a,b;c\nd,e;f\n" * 5)
    lines = {"file": "lines.csv", "header": ["note", "rest"], "delimiter": ","}
    study["tasks"]["lines"] = {"examples": lines, "concepts": {"note": {}}}
    study["models"]["notes"]["tasks"].append("lines")
    study["models"]["gpt"]["layers"] = [0, 1]
    study["interventions"]["squares"] = {"probes": ["board"], "layers": [1]}
    study["interventions"]["inside"] = {"type": "ablate", "tasks": ["read"], "through": "linear"}
    words = [{"sentence": n, "id": 1, "head": 0, "upos": "X", "form": "a"} for n in range(9)]
    study["tasks"]["words"] = {"examples": {"rows": words}, "prompt": "{sentence}"}
    study["models"]["patched"]["tasks"].append("words")
    study["probes"]["syntax"] = {"type": "distance", "tasks": ["words"]}
    study["probes"]["deep"] = {"type": "mlp", "tasks": ["chat"]}
    study["probes"]["spread"] = {"type": "pca", "tasks": ["words"]}
    for name, rows in (("sae", np.eye(64)), ("other-sae", np.eye(64)[:9])):
        save_autoencoder(folder / name, rows, hook_point="blocks.0.hook_resid_post")
    one = {"tasks": ["read"], "concepts": ["u"]}
    study["probes"]["search"] = {"type": "das", "from": "next"}
    study["probes"]["eraser"] = one | {"type": "leace"}
    study["probes"]["features"] = one | {"type": "sae", "source": "sae"}
    steer = {"type": "steer", "tasks": ["read"]}
    study["interventions"]["steer"] = steer | {"by": 1, "concept": "u"}
    study["interventions"]["toward"] = steer | {"toward": 2, "concept": "u"}
    study["interventions"]["push"] = steer | {"through": "eraser"}
    study["tasks"]["contrasted"]["counterfactuals"]["blurred"] = {"noise": 1}
    study["models"]["twin"] = {"source": "retrained", "layers": [1], "tasks": ["contrasted"]}
    patched = {"models": ["patched"], "tasks": ["contrasted"]}
    zero, sites = patched | {"type": "ablate", "with": "zero"}, {"sites": ["mlp", "residual"]}
    for name, row in (("one.npy", 0), ("other.npy", 1)):
        np.save(folder / name, np.eye(64)[row])
    study["interventions"] |= {
        "noised": patched | sites | {"type": "patch", "from": "blurred"},
        "zeroed": zero | sites,
        "blocked": patched | {"type": "knockout", "to": "token:0"},
        "circuit": patched | {"type": "circuit", "from": "next"},
        "best": zero | {"together": {"top": 2, "of": "noised"}},
        "rest": zero | sites | {"together": {"all_but": [{"layer": 1, "site": "mlp"}]}},
        "saved": zero | {"through": {"file": "one.npy"}},
        "fixed": {"type": "ablate", "tasks": ["read"], "through": {"probe": "eraser"}},
    }
    for name, count in (("judge", 2), ("other-judge", 3)):
        AutoConfig.for_model(
            "bert", num_labels=count, architectures=["BertForSequenceClassification"]
        ).save_pretrained(folder / name)
    study["tasks"]["talk"] = {
        "examples": {"grid": {"a": "0..9"}},
        "messages": [{"role": "user", "content": SAID}],
        "few_shot": {"n": 1, "template": "{a},"},
        "answer": "a",
        "choices": "[a, a + 1]",
        "generate": {"tokens": 3, "temperature": 1},
        "measures": {"long": "len(output)", "judged": {"classifier": "judge", "label": "LABEL_0"}},
    }
    study["models"]["talker"] = {"source": "model", "layers": [1], "tasks": ["talk"]}
    study["interventions"]["mute"] = {"type": "ablate", "tasks": ["talk"], "measure": "long"}
    drawn = {"random_tokens": {"n": 10, "length": 3}}
    study["tasks"]["drawn"] = {"examples": drawn, "prompt": "{tokens}"}
    study["models"]["drawer"] = {"source": "model", "layers": [0], "tasks": ["drawn"]}
    study["probes"]["looks"] = {"type": "attention", "tasks": ["drawn"]}
    study["probes"]["alike"] = {
        "type": "similarity",
        "tasks": ["drawn"],
        "sites": ["mlp", "residual"],
    }
    study["models"]["copy"] = {"source": "model", "layers": [0], "tasks": ["chat"]}
    watched = {"examples": {"grid": {"a": "20..39"}}, "prompt": "{a}", "read_at": "each"}
    study["tasks"]["watched"] = watched | {"concepts": {"odd": "a % 2"}}
    study["models"]["watcher"] = {"source": "model", "layers": [0], "tasks": ["watched"]}
    watch = {"tasks": ["watched"], "layers": [0]}
    first = {  # so that no other edit renumbers their fits
        "plain": watch | {"type": "linear"},
        "watch": watch | {"type": "linear", "pool": "max"},
        "top": watch | {"type": "top_examples", "through": "features", "features": [0]},
        "direction": watch | {"type": "top_examples", "through": "watch"},
    }
    study["probes"] = first | study["probes"]
    study["interventions"]["ablate"]["tasks"] = ["contrasted"]
    study["thresholds"]["max_epochs"] = 2
    return folder, study, set(keys_of(write_study(folder, study)).values())


def keys_of(path):
    """As if every step's artifact were particular to its key."""

    @cache
    def key(step):
        return key_of(recipe_of(step, key))

    steps = prepare(read(path), None, Hardware("cpu")).plan.steps
    # The findings read the labels of every result, which most edits change.
    return {step: key(step) for step in steps if step.kind != "findings"}


def retyped(study, seed):
    """The same study with its keys in another order, other spacing and a comment."""
    rng = random.Random(seed)

    def shuffled(section):
        return dict(rng.sample(list(section.items()), len(section)))

    study = shuffled(study)
    for name in ("models", "tasks", "probes", "interventions"):
        study[name] = {key: shuffled(entry) for key, entry in study[name].items()}
    study["thresholds"] = shuffled(study["thresholds"])
    return f"# {rng.random()}\n" + json.dumps(study, indent=rng.randrange(1, 5))


def first_to_move(world, path, value):
    """The kinds of step whose key is new although their inputs' keys are not."""
    folder, study, before = world
    after = keys_of(write_study(folder, retyped(changed(study, path, value), seed=path)))
    moved = {step for step, key in after.items() if key not in before}
    if not moved and set(after.values()) < before:
        return {"-"}
    return {step.kind for step in moved if moved.isdisjoint(step.inputs)}


def another(value):
    if isinstance(value, tuple):
        return value[::-1]
    return value + 1 if isinstance(value, int) else value / 2


@pytest.mark.parametrize(("field", "path", "value", "kinds"), EDITS, ids=[e[0] for e in EDITS])
def test_a_field_moves_the_keys_that_read_it(world, field, path, value, kinds):
    assert first_to_move(world, path, value) == set(kinds.split())


@pytest.mark.parametrize("name", thresholds_model().model_fields)
def test_a_threshold_moves_the_keys_that_read_it(world, name):
    [kinds] = [kinds for kinds, names in THRESHOLDS.items() if name in names.split()]
    value = getattr(thresholds_model()(**world[1]["thresholds"]), name)
    value = {"small_data": 0, "differing_share": 0.9}.get(name, another(value))
    assert first_to_move(world, f"thresholds.{name}", value) == set(kinds.split())


def test_a_revision_moves_the_keys_when_it_names_another_commit(world, tmp_path, monkeypatch):
    commits = {"main": "a" * 40, "alias": "a" * 40, "older": "b" * 40}
    config = AutoConfig.from_pretrained(world[0] / "model")
    monkeypatch.setattr(AutoConfig, "from_pretrained", lambda *_, **__: config)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda _, file, revision: f"{commits.get(revision)}/{file}",
    )

    def keys(revision):
        study = changed(built_study("some/model"), "models.built.revision", revision)
        return set(keys_of(write_study(tmp_path, study)).values())

    assert keys("main") == keys("alias") != keys("older")


def test_every_field_that_can_change_a_result_has_an_edit_that_does():
    idle = {field for field, *_ in EDITS} - {field for field, *_, kinds in EDITS if kinds}
    assert idle == {
        "Study.name",
        "Study.question",
        "Othello.encoding",
        "Examples.format",
        "Concept.tags",
        "FixedSubspace.layer",
        "FixedSubspace.task",
    }


def test_a_key_holds_a_dataclasss_type_and_any_mappings_values():
    def key(value):
        return key_of(recipe_of(StoreConcept(about={}, coding=value), str))

    first, second = (make_dataclass(name, ["x"])(1) for name in "AB")
    assert key(first) != key(second)
    assert key(MappingProxyType({"x": 1})) != key(MappingProxyType({"x": 2}))
    with pytest.raises(TypeError, match="set"):
        key({1, 2})


def test_every_field_is_changed():
    sections = {section.__name__: section for section in SECTIONS.values()}

    def declared(section, name):
        """Probes inherit most of their fields."""
        bases = reversed(sections[section].__mro__)
        return next(base for base in bases if name in getattr(base, "model_fields", ())), name

    fields = {declared(s, name) for s in sections for name in sections[s].model_fields}
    fields -= {declared(*field.split(".")) for field, *_ in EDITS}
    left = {name for base, name in fields if not issubclass(base, Thresholds)}
    whole_sections = {"models", "tasks", "probes", "interventions", "thresholds", "examples"}
    whole_sections |= {"othello", "split", "synthetic", "concepts", "counterfactuals"}
    whole_sections |= {"few_shot", "generate"}
    assert left == {
        *whole_sections,
        "studyc",
        "type",
        "revision",
        "url",
        "sha256",
        "lists",
        "release",
        "vary",
        "expect",
    }
