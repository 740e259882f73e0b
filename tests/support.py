"""Planted data, tiny models and study files for the tests."""

import json
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import studyc
from studyc.models.checkpoints import model_class
from studyc.results.database import open_results
from studyc.spec.composing import thresholds_model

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
PEERS = Path(__file__).parent / "steps/data/peers"
HOSTILE = "=1+1 </script><img src=x onerror=alert(1)> '{{ 7 * 7 }}\\input{x} $cell 5% a|b [_](é)"


def run_study(study, **options):
    """Without the report, which takes longer than most of these studies."""
    return studyc.run(study, report=False, **options)


def rule(kind, **overrides):
    return thresholds_model()(**overrides).rule(kind)


def write_study(folder, study, name="study.yaml"):
    """JSON is YAML too."""
    path = folder / name
    path.write_text(study if isinstance(study, str) else json.dumps(study, indent=1), "utf-8")
    return path


def changed(study, path, value):
    """A copy of a study with the entry at a dotted path set."""
    study = deepcopy(study)
    *parents, last = path.split(".")
    section = study
    for key in parents:
        section = section.setdefault(key, {})
    assert last not in section or repr(section[last]) != repr(value), "this changes nothing"
    section[last] = value
    return study


class Text(str):
    """Text in which a replacement that finds nothing fails."""

    def replace(self, old, new, count=-1):
        assert old in self
        return Text(super().replace(old, new, count))


def assert_refused(result, *phrases):
    status, out, err = result
    assert (status, out) == (2, ""), err
    assert "Traceback" not in err
    assert all(phrase in err for phrase in (*phrases, "hint: ")), err


def orthonormal(rng, width, rank):
    return np.linalg.qr(rng.normal(size=(width, rank))).Q


def circle(values, period):
    angles = 2 * np.pi * np.asarray(values) / period
    return np.column_stack([np.cos(angles), np.sin(angles)])


def planted(rng, centroids, per_value=60, noise=0.1, rank=None):
    """Centred coordinates around `centroids`, turned at random, and their codes."""
    codes = np.repeat(np.arange(len(centroids)), per_value)
    rank = rank or centroids.shape[1]
    z = centroids[codes] @ orthonormal(rng, rank, centroids.shape[1]).T
    z += noise * rng.normal(size=z.shape)
    return z - z.mean(axis=0), codes


def byte_tokenizer(*, adds_start=False):
    """Bytes, plus the merges that make trouble: ` yes`, `=-` and `12`."""
    merges = [("Ġ", "y"), ("e", "s"), ("Ġy", "es"), ("=", "-"), ("1", "2")]
    pieces = ["<s>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    inner = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    if adds_start:
        inner.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>")
    tokenizer.chat_template = "<s>user: {{ messages[0].content | trim }}\nreply:"
    return tokenizer


_LLAMA = {"intermediate_size": 48, "num_key_value_heads": 2, "max_position_embeddings": 512}
ARCHITECTURES = {
    "gpt2": ("gpt2", {}),
    "gpt2-short": ("gpt2", {"n_positions": 48}),
    "gptj": ("gptj", {"rotary_dim": 4}),
    "gpt_neox": ("gpt_neox", {"intermediate_size": 48}),
    "llama": ("llama", _LLAMA),
    "qwen2": ("qwen2", _LLAMA),
    "qwen3": ("qwen3", _LLAMA | {"head_dim": 8}),
    "gemma": ("gemma", _LLAMA | {"head_dim": 8}),
    "gemma2": ("gemma2", _LLAMA | {"head_dim": 8, "final_logit_softcapping": 2.0}),
    "gemma3-window": ("gemma3_text", _LLAMA | {"head_dim": 8, "sliding_window": 4}),
    "mistral-window": ("mistral", _LLAMA | {"sliding_window": 4}),
    "bloom-alibi": ("bloom", {}),
    "mamba": ("mamba", {"state_size": 4}),
}


def tiny_model(name, seed=0, scale=0.2):
    """The default scale is large, so that every token and position matters."""
    kind, options = ARCHITECTURES[name]
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=262,
        hidden_size=32,
        num_hidden_layers=4,
        num_attention_heads=4,
        initializer_range=scale,
        bos_token_id=0,
        eos_token_id=0,
        pad_token_id=0,
        **options,
    )
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tiny_of_family(kind, vocabulary=262, layers=2):
    """Of any family with sites. Where it can, it has grouped heads, wider than width ÷ heads."""
    usual, options = transformers.AutoConfig.for_model(kind), {}
    sizes = {"intermediate_size": 40, "ffn_dim": 40, "hidden_dim": 40, "word_embed_proj_dim": 32}
    sizes |= {"num_key_value_heads": 2, "rotary_dim": 4, "embedding_size": 32}
    sizes |= dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), 8)
    sizes |= {"num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2}
    sizes |= {"attention_types": [[["global"], layers]], "head_dim": 12}
    for name, size in sizes.items():
        if name in usual.to_dict():
            options[name] = size
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=vocabulary,
        hidden_size=32,
        num_hidden_layers=layers,
        num_attention_heads=4,
        initializer_range=0.2,
        bos_token_id=2,
        eos_token_id=3,
        pad_token_id=1,
        **options,
    )
    torch.manual_seed(0)
    return model_class(config).from_config(config).eval()


WORDS = "the cat dog sat ran on mat yes no a is do n ' t . un ##seen ##s"


def wordpiece_tokenizer():
    """As BERT's. Its padding is not token 0, with which studyc pads."""
    pieces = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split(), *"0123456789"]
    return transformers.BertTokenizer({piece: i for i, piece in enumerate(pieces)})


def save_model(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_built_model(folder):
    """A model whose token `tUVN` holds a circle for U and one for V, and which answers `aU`.

    Its blocks do nothing. U's circle feeds the answer; V's has the same variance and feeds nothing.
    """
    rng, width = np.random.default_rng(0), 64
    triples = [(u, v, n) for u in range(10) for v in range(10) for n in range(4)]
    words = [f"a{u}" for u in range(10)] + [f"t{u}{v}{n}" for u, v, n in triples] + ["?"]
    inner = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="?"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()

    u, v, _ = np.transpose(triples)
    embedding, head = np.zeros((2, len(words), width))
    embedding[10:-1] = 0.02 * rng.normal(size=(len(triples), width))
    embedding[10:-1, :4] += np.hstack([circle(u, 10), circle(v, 10)])
    embedding[:, -1] = (
        80  # dwarfs the rest, so that the final norm divides by 10 whatever is ablated
    )
    head[:10, :2] = 50 * circle(range(10), 10)  # so the answer's logit is 5

    config = transformers.LlamaConfig(
        vocab_size=len(words),
        hidden_size=width,
        intermediate_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        tie_word_embeddings=False,
    )
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    for block in model.model.layers:
        block.self_attn.o_proj.weight.zero_()
        block.mlp.down_proj.weight.zero_()
    model.model.embed_tokens.weight.copy_(torch.tensor(embedding))
    model.lm_head.weight.copy_(torch.tensor(head))
    return save_model(folder, model, transformers.PreTrainedTokenizerFast(tokenizer_object=inner))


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


def page_file(folder):
    """The report of a run, which is written if it is not there or older than the results."""
    page, results = folder / "report/index.html", folder / "results.duckdb"
    is_current = page.exists() and page.stat().st_mtime_ns > results.stat().st_mtime_ns
    return page if is_current else studyc.report(folder)


def mingpt_state(width=32, layers=2):
    """Random weights in the layout of OthelloGPT's original checkpoint."""
    shapes = {"tok_emb.weight": (61, width), "pos_emb": (1, 59, width), "head.weight": (61, width)}
    maps = {"ln_f": (width,)}
    for i in range(layers):
        maps |= {f"blocks.{i}.{name}": (width,) for name in ("ln1", "ln2")}
        maps |= {f"blocks.{i}.attn.{n}": (width, width) for n in ("query", "key", "value", "proj")}
        maps |= {f"blocks.{i}.mlp.0": (4 * width, width), f"blocks.{i}.mlp.2": (width, 4 * width)}
    for name, shape in maps.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    generator = torch.Generator().manual_seed(0)
    state = {name: 0.3 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return state | {f"blocks.{i}.attn.mask": torch.ones(1, 1, 59, 59).tril() for i in range(layers)}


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


def save_autoencoder(folder, rows, **settings):
    """Its features are the parts along some orthonormal rows, and against them."""
    folder.mkdir(exist_ok=True)
    rows = np.vstack([rows, -rows]).astype(np.float32)
    weights = {"W_enc": rows.T.copy(), "W_dec": rows, "b_enc": rows[:, 0] * 0, "b_dec": rows[0] * 0}
    save_file(weights, folder / "sae_weights.safetensors")
    sizes = {"d_in": rows.shape[1], "d_sae": len(rows), "hook_point": "blocks.3.hook_resid_post"}
    (folder / "cfg.json").write_text(json.dumps(sizes | settings))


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


def all_tables(folder):
    """Every row of the last completed run, but for its timings."""
    names = "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'history'"
    with open_results(folder) as results:
        return {
            name: results.query(f'FROM "{name}" ORDER BY ALL').rows
            for (name,) in results.query(names).rows
            if name != "timings"
        }


def entries(data, path=()):
    """Every entry of nested mappings and lists: its path, what holds it, and its key there."""
    keys = data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    for key in list(keys):
        yield (*path, key), data, key
        yield from entries(data[key], (*path, key))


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


def assert_tables_close(found, expected, tolerance=1e-4, path=()):
    """Nested mappings and lists are equal, but for rounding in their numbers."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), path
        for key in expected:
            assert_tables_close(found[key], expected[key], tolerance, (*path, key))
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected), path
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_tables_close(*pair, tolerance, (*path, index))
    elif isinstance(expected, float | np.ndarray):
        np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=str(path))
    else:
        assert found == expected, path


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
