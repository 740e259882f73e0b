"""Whole studies that run in seconds."""

import numpy as np
import torch

from tests.support.models import byte_tokenizer, mingpt_state, save_model, tiny_model
from tests.support.planted import PEERS, circle, orthonormal

QUICK = {
    "permutations": 100,
    "shape_permutations": 200,
    "lda_permutations": 20,
    "circle_permutations": 200,
    "mahalanobis_permutations": 50,
    "mahalanobis_bootstraps": 50,
    "superposition_pairs": 100,
    "concept_resamples": 200,
    "ablation_examples": 40,
    "patching_pairs": 20,
}


HOSTILE = "=1+1 </script><img src=x onerror=alert(1)> '{{ 7 * 7 }}\\input{x} $cell 5% a|b [_](é)"


def built_study(model_folder):
    return {
        "studyc": 1,
        "name": "built",
        "models": {"built": {"source": str(model_folder), "layers": [0]}},
        "tasks": {
            "read": {
                "examples": {"grid": {"u": "0..9", "v": "0..9", "n": "0..3"}},
                "prompt": "t{u}{v}{n}",
                "answer": "'a' + str(u)",
                "match": "prefix",
                "concepts": {"u": {"related": ["v"]}, "v": {"related": ["u"]}},
            }
        },
        "probes": {"geometry": {"type": "centroid", "diagnostics": False}},
        "thresholds": dict(QUICK),
    }


def planted_study(folder):
    """Stored activations with circles for `p` and `q`, and concepts that borrow from them."""
    rng = np.random.default_rng(1)
    p, q, _ = np.indices((12, 10, 5)).reshape(3, -1)
    code = np.hstack([circle(p, 12), circle(q, 10), circle(q, 5)]) @ orthonormal(rng, 24, 6).T
    layers = {"3": code + 0.1 * rng.normal(size=code.shape), "7": rng.normal(size=code.shape)}
    np.savez(folder / "acts.npz", **layers)
    return {
        "studyc": 1,
        "name": "planted",
        "models": {"stored": {"activations": "acts.npz"}},
        "tasks": {
            "world": {
                "examples": {"grid": {"p": "0..11", "q": "0..9", "n": "0..4"}},
                "concepts": {
                    "p": {"related": ["q"], "tags": ["core"]},
                    "q": {"related": ["p"], "tags": ["digit"]},
                    "twin": {"value": "p + 100", "related": ["p"], "tags": ["digit"]},
                    "word": "'low' if p < 6 else 'high'",
                    "rare": "p + q + n == 0",
                },
            }
        },
        "probes": {"geometry": {"type": "centroid", "settings": ["raw", "norm"]}},
        "thresholds": dict(QUICK),
    }


def hostile_study(folder):
    """Every name and label is text that some format would take for code."""
    study, text = planted_study(folder), HOSTILE
    world = study["tasks"]["world"] | {"constants": {"text": text}}
    world["concepts"] = {text: {"value": "p", "related": ["label"]}, "label": "text + str(q)"}
    study["models"], study["tasks"] = {text: {"activations": "acts.npz"}}, {text: world}
    study["probes"] = {text: {"type": "centroid", "diagnostics": False}}
    study["probes"]["means"] = {"type": "linear", "fit": "mean_difference"}
    return study


def pairs_study(model_folder):
    """The built model's U and V as the two roles of one concept."""
    study = built_study(model_folder)
    study["tasks"]["read"]["concepts"] = {"u": {}, "v": {}, "pair": {"roles": ["u", "v"]}}
    study["probes"] = {
        "linear": {"type": "linear", "predictions": True, "svd_ranks": [1, 4]},
        "tpr": {"type": "tpr", "role_dim": [1, 2], "filler_dim": 2, "compare_to": "linear"},
    }
    study["thresholds"] = {"validate_every": 20, "patience": 2, "max_steps": 150}
    return study


def games_study(folder):
    """A random model of OthelloGPT's design and both baselines, on a few games."""
    torch.save(mingpt_state(), folder / "gpt.ckpt")
    code = {"synthetic": {"concept": "board", "width": 160}}
    split = {"validation": 8, "test": 20}
    return {
        "studyc": 1,
        "name": "games",
        "models": {
            "gpt": {"source": str(folder / "gpt.ckpt"), "tasks": ["played"]},
            "code": code,
        },
        "tasks": {
            "played": {"examples": {"othello": {"games": 188}}, "split": split},
            "ood": {
                "examples": {"othello": {"games": 188, "boards": "independent"}},
                "split": split,
            },
        },
        "probes": {
            "linear": {"type": "linear", "svd_ranks": [8, 500]},
            "bilinear": {
                "type": "tpr",
                "role_dim": [8, 64],
                "compare_to": "linear",
                "control": False,
            },
            "trilinear": {"type": "tpr", "models": ["gpt"], "row_dim": [2, 3], "column_dim": 2},
        },
        "interventions": {
            "edit": {
                "probes": ["linear", "trilinear"],
                "roles_changed": [1, 2],
                "scales": [1, 3],
                "examples": 6,
            }
        },
        "thresholds": {"batch_size": 4, "max_epochs": 2},
    }


def mixed_study(folder):
    """All that can resume: a capture of many batches in half precision, and trainings."""
    save_model(folder / "llama", tiny_model("llama"), byte_tokenizer())
    study = games_study(folder)
    del study["models"]["code"], study["tasks"]["ood"], study["interventions"]
    llama = {"source": str(folder / "llama"), "layers": [1, 2], "dtype": "bfloat16"}
    study["models"]["llama"] = llama | {"tasks": ["sums"]}
    study["tasks"]["sums"] = {
        "examples": {"grid": {"n": "0..99", "u": "0..7"}},
        "prompt": "{n} and then another number, {n}+{u}",
        "answer": "u % 2",
        "keep": "all",
        "concepts": {"u": {"related": ["v"]}, "v": "u % 2"},
    }
    study["probes"] = {
        "geometry": {"type": "centroid", "tasks": ["sums"], "diagnostics": False},
        "means": {"type": "linear", "fit": "mean_difference", "tasks": ["sums"]},
        "board": {"type": "tpr", "role_dim": 8, "tasks": ["played"], "layers": [1]},
    }
    study["thresholds"] |= QUICK | {"batch_size": 8, "strict_controls": 3}
    return study


def patching_study(folder):
    """Every kind of step of a patch, an ablation and a lens, with text that looks like code."""
    save_model(folder / "llama", tiny_model("llama"), byte_tokenizer(adds_start=True))
    task = {"examples": {"grid": {"a": "0..4", "b": "0..7"}}, "prompt": "<{a}'\\{b}\"\n"}
    task |= {"answer": "a", "foil": "(a + 1) % 5", "keep": "all"}
    task["counterfactuals"] = {"next": {"set": {"a": "(a + 1) % 5"}}}
    patch = {"type": "patch", "from": "next", "layers": [1, 2]}
    return {
        "studyc": 1,
        "name": "patching",
        "models": {"m": {"source": str(folder / "llama")}},
        "tasks": {HOSTILE: task},
        "probes": {"lens": {"type": "lens", "layers": [2, 3]}},
        "interventions": {
            HOSTILE: patch | {"sites": ["residual", "heads"], "at": "each"},
            "direct": patch | {"sites": "head:1", "path": "direct", "measure": ["kl", "accuracy"]},
            "estimated": patch | {"sites": "neurons", "method": "gradient", "at": "mean"},
            "mean": {"type": "ablate", "sites": "mlp", "at": "all", "examples": 9},
        },
    }


def circuit_study(folder):
    """The same task, under all that looks at attention or follows a path."""
    patch = {"type": "patch", "from": "next", "layers": [1, 2]}
    circuit = {"type": "circuit", "from": "next"}
    return patching_study(folder) | {
        "probes": {"looks": {"type": "attention", "to": ["a", "previous"]}},
        "interventions": {
            HOSTILE: circuit | {"steps": 2},
            "nodes": circuit | {"level": "nodes", "method": "eap", "sizes": [2, 0.5]},
            "blocked": {"type": "knockout", "to": "a"},
            "pattern": patch | {"sites": "pattern:1"},
            "path": patch | {"sites": "head:1", "into": [{"layer": 3, "site": "queries"}]},
        },
        "thresholds": {"random_circuits": 2, "gradient_checks": 3},
    }


def subspace_study(folder):
    """Every kind of step of a search, an eraser, an autoencoder, an audit and a steering."""
    study = patching_study(folder)
    task = study["tasks"][HOSTILE] | {"unit": "none", "split": {"test": 0.3}}
    study["tasks"][HOSTILE] = task | {"concepts": {"a": {"unit": "none"}}}
    one = {"layers": [1]}
    study["probes"] = {
        HOSTILE: {"type": "das", "from": "next", "steps": 12, "layers": [1, 2]},
        "eraser": one | {"type": "leace", "random_erasers": 2},
        "features": {"type": "sae", "source": str(PEERS / "topk"), "top": 3},
    }
    study["interventions"] = {
        HOSTILE: one | {"type": "patch", "from": "next", "through": list(study["probes"])},
        "ring": one
        | {"type": "steer", "by": 2, "along": "ring", "scales": [0.5, 1], "generate": 3},
        "push": one | {"type": "steer", "through": HOSTILE, "at": "all", "scales": [-2, 2]},
    }
    study["thresholds"] = {"random_directions": 2}
    return study


def full_study(folder):
    """Uses every section of the format. It expects the built model in `folder / "model"`."""
    rng = np.random.default_rng(0)
    lines = [f"{u};{u % 3},5;{'ab'[u % 2]};1.{u % 2}0" for u in range(10) for _ in range(4)]
    (folder / "table.csv").write_text("\n".join(["u;mass;word;version", *lines]))
    (folder / "shared.yaml").write_text("half: {value: u // 5, tags: [core]}")
    (folder / "games.txt").write_text("f5d6c3\nf5f6e6\nd3c5f6\nc4e3f4\nf5f4e3\ne6f4c3\n")
    np.savez(folder / "acts.npz", **{layer: rng.normal(size=(40, 6)) for layer in "01"})
    torch.save(mingpt_state(), folder / "gpt.ckpt")
    return {
        "studyc": 1,
        "name": "full",
        "seed": 0,
        "models": {
            "built": {"source": "model", "layers": [0], "tasks": ["read", "listed"]},
            "patched": {"source": "model", "layers": [1], "tasks": ["contrasted"]},
            "stored": {"activations": "acts.npz", "tasks": ["table"]},
            "gpt": {"source": "gpt.ckpt", "layers": [1], "tasks": ["played", "recorded"]},
            "code": {"synthetic": {"concept": "u", "width": 8}, "tasks": ["listed"]},
        },
        "tasks": {
            "read": {
                "examples": {
                    "grid": {"u": "0..9", "v": "0..4", "n": [0, 1]},
                    "columns": {"sum": "u + v"},
                    "where": "sum < 13",
                    "sample": 90,
                },
                "constants": {"letter": "a"},
                "prompt": {"plain": "t{u}{v}{n}"},
                "answer": "letter + str(u)",
                "match": "prefix",
                "split": {"by": "sum", "validation": 0.1, "test": 0.2},
                "include": ["shared.yaml"],
                "concepts": {
                    "u": {"related": ["v"], "periods": [10]},
                    "v": {},
                    "both": {"joint": ["half", "v"]},
                    "pair": {"roles": ["u", "v"]},
                },
            },
            "contrasted": {
                "examples": {"grid": {"u": "0..2", "v": "5..9", "n": "2..3"}},
                "prompt": "? t{u}{v}{n}",
                "answer": "f'a{u}'",
                "foil": "f'a{(u + 1) % 3}'",
                "counterfactuals": {
                    "next": {"set": {"u": "(u + 1) % 3"}},
                    "other": {"differs_in": "u", "same": ["v"]},
                },
            },
            "listed": {
                "examples": {"rows": [{"u": u, "v": u % 2} for u in range(5)]},
                "prompt": "t{u}{v}0",
                "concepts": {"u": {}},
            },
            "table": {
                "examples": {"file": "table.csv", "decimal": ",", "text": ["version"]},
                "concepts": {
                    "mass": {"kind": "continuous", "bins": 2},
                    "word": {"order": ["a", "b"]},
                    "version": {},
                },
                "thresholds": {"min_examples_per_value": 3},
            },
            "played": {"examples": {"othello": {"games": 20}}},
            "recorded": {"examples": {"othello": {"file": "games.txt"}}},
        },
        "probes": {
            "lens": {"type": "lens", "tasks": ["contrasted"]},
            "geometry": {
                "type": "centroid",
                "tasks": ["read", "table"],
                "concepts": ["u", "both", "word", "mass", "tag:core"],
                "diagnostics": ["norms"],
            },
            "linear": {
                "type": "linear",
                "tasks": ["read"],
                "concepts": ["u", "pair"],
                "test_on": ["listed"],
            },
            "tpr": {"type": "tpr", "tasks": ["read"], "role_dim": [2], "compare_to": "linear"},
            "board": {
                "type": "tpr",
                "tasks": ["played"],
                "row_dim": 2,
                "column_dim": 2,
                "test_on": ["recorded"],
            },
            "baseline": {"type": "linear", "models": ["code"]},
        },
        "interventions": {
            "edit": {"probes": ["tpr"], "scales": [1, 2], "examples": 4},
            "patch": {"type": "patch", "from": "next", "method": "gradient", "by_example": True},
            "ablate": {"type": "ablate", "from": "other"},
        },
        "thresholds": QUICK | {"min_examples_per_value": 5, "max_steps": 10},
    }


def small_study(examples, model=None, **task):
    """One task whose concept is its column `a`, by default on a model that is never loaded."""
    return {
        "studyc": 1,
        "name": "small",
        "models": {"m": {"source": str(model or "some/model"), "layers": [1]}},
        "tasks": {"t": {"examples": examples, "prompt": "{a}", "concepts": {"a": None}, **task}},
        "probes": {"p": {"type": "centroid", "claims": "decodability", "diagnostics": False}},
        "thresholds": {"min_examples_per_value": 2, "permutations": 100},
    }
