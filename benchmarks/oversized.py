"""Studies past each limit, and the time and memory in which `studyc check` refuses them."""

import gzip
import json
import multiprocessing
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.processes import measured_command
from studyc.analyses.attention.options import SCORES
from studyc.analyses.centroid.checks import CENTROIDS
from studyc.analyses.components.options import COORDINATES
from studyc.analyses.das.options import TRAINED_PAIRS
from studyc.analyses.edit.checks import TRIALS
from studyc.analyses.leace.options import ERASED_VALUES
from studyc.analyses.sae.files import WEIGHTS
from studyc.analyses.similarity.options import KERNELS, PAIRS
from studyc.analyses.top_examples.options import CONTEXTS
from studyc.interventions.limits import DIRECTIONS, EFFECTS, LISTED, TEXTS, TRIED
from studyc.spec import limits

STUDY = """
studyc: 1
name: big
models: {models}
tasks:
  t:
    examples: {examples}
    prompt: "{prompt}"
    constants: {constants}
    concepts: {concepts}
    include: {include}
probes: {probes}
{rest}"""
SOUND = {
    "models": "{m: {source: some/model}}",
    "examples": "{grid: {a: 0..9, b: 0..39}}",
    "prompt": "{a}",
    "constants": "{}",
    "concepts": "{a: }",
    "include": "[]",
    "probes": "{p: {type: centroid}}",
    "rest": "",
}
MILLION = "{grid: {a: 0..999, b: 0..999}}"


def doubling(first, again):
    """Thirty anchors, each of which repeats the one before."""
    entries = [f"k{i + 1}: &k{i + 1} {again.replace('?', f'*k{i}')}" for i in range(30)]
    return {"constants": f"{{k0: &k0 {first}, {', '.join(entries)}}}"}


def in_file(name, content):
    return {"examples": f"{{file: {name}}}", "files": {name: content}}


def valued(expression, **others):
    return {"concepts": json.dumps({"a": None, "x": expression})} | others


def named(count, value):
    return json.dumps({f"n{i}": value(i) for i in range(count)})


def ablated(layers, keys="", **others):
    rest = f"interventions: {{e: {{type: ablate, measure: kl, sites: [mlp, attention]{keys}}}}}"
    return {"models": f"{{m: {{source: a/b, layers: 1..{layers}}}}}", "rest": rest} | others


def with_task_keys(*keys):
    return {"include": "\n    ".join(["[]", *keys])}


def parquet():
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"a": pa.repeat(1, 5_000_000)}), sink := pa.BufferOutputStream())
    return in_file("x.parquet", sink.getvalue().to_pybytes())


CASES = {
    "a long study file": (limits.YAML_BYTES, lambda: {"rest": "#" * 6_000_000}),
    "aliases of long text": (limits.YAML_BYTES, lambda: doubling("x" * 100_000, "[?, ?]")),
    "many values": (limits.YAML_NODES, lambda: {"constants": f"{{k: [{'1,' * 2_000_000}]}}"}),
    "aliases of aliases": (limits.YAML_NODES, lambda: doubling("[]", "[?, ?]")),
    "merges of merges": (limits.YAML_NODES, lambda: doubling("{}", "{<<: [?, ?]}")),
    "an alias of itself": (limits.YAML_DEPTH, lambda: {"constants": "&k {k: *k}"}),
    "includes": (
        limits.INCLUDES,
        lambda: {"include": ["c.yaml"] * 5000, "files": {"c.yaml": "b:"}},
    ),
    "ranges": (
        limits.RANGE_VALUES,
        lambda: {"examples": f"{{grid: {named(200, lambda _: '0..999999')}}}"},
    ),
    "models": (limits.NAMES, lambda: {"models": named(5000, lambda _: {"source": "a/b"})}),
    "layers": (limits.CELLS, lambda: {"models": "{m: {source: a/b, layers: 0..200000}}"}),
    "a sweep": (
        limits.SWEEP,
        lambda: {"probes": "{p: {type: tpr, role_dim: 1..4096, filler_dim: 1..4096}}"},
    ),
    "scales": (
        TRIALS,
        lambda: {
            "examples": f"{{grid: {named(7, lambda _: [0, 1])}}}",
            "prompt": "{n0}",
            "concepts": f"{{all: {{roles: [{', '.join(f'n{i}' for i in range(7))}]}}}}",
            "probes": "{p: {type: linear}}",
            "rest": "interventions: {e: {probes: p, roles_changed: 7}}",
        },
    ),
    "sites": (EFFECTS, lambda: ablated(60_000)),
    "sites times examples": (TRIED, lambda: ablated(9000, examples="{grid: {a: 0..9, b: 0..999}}")),
    "listed effects": (LISTED, lambda: ablated(9000, ", by_example: true")),
    "contexts": (
        CONTEXTS,
        lambda: {
            "models": "{m: {source: a/b, layers: 1..900}}",
            "probes": "{p: {type: top_examples, sites: 'neuron:0', top: 1000}}",
        },
    ),
    "attention scores": (
        SCORES,
        lambda: {
            "models": "{m: {source: a/b, layers: 1..90000}}",
            "probes": "{p: {type: attention}}",
        },
    ),
    "random tokens": (
        limits.RANDOM_TOKENS,
        lambda: {"examples": "{random_tokens: {n: 100000, length: 100000}}"},
    ),
    "variants": (
        limits.VARIANTS,
        lambda: {"rest": f"vary: [{{seed: {[*range(999)]}, thresholds.folds: {[*range(999)]}}}]"},
    ),
    "kernels": (
        KERNELS,
        lambda: {
            "examples": "{grid: {a: 0..29999}}",
            "concepts": "{}",
            "models": "{m: {source: a/b, layers: 1..9}}",
            "probes": "{p: {type: similarity, examples: 30000}}",
        },
    ),
    "pairs of sites": (
        PAIRS,
        lambda: {
            "models": "{m: {source: a/b, layers: 1..900}}",
            "probes": "{p: {type: similarity}}",
        },
    ),
    "demonstrations": (
        limits.DEMONSTRATIONS,
        lambda: with_task_keys("few_shot: {n: 5000, template: '{a}'}"),
    ),
    "a long reply": (limits.GENERATED_TEXT, lambda: with_task_keys("generate: {tokens: 99999}")),
    "many replies": (
        limits.GENERATED,
        lambda: with_task_keys("generate: {tokens: 30000, temperature: 1, samples: 9}"),
    ),
    "many changed replies": (
        TEXTS,
        lambda: (
            ablated(3000)
            | with_task_keys("generate: {tokens: 1}", "measures: {n: len(output)}")
            | {"rest": "interventions: {e: {type: ablate, measure: n, examples: 400}}"}
        ),
    ),
    "a slow pattern": (limits.MATCHING, lambda: valued("matches('a' * 50 + 'b', '(a|a)+$')")),
    "directions": (
        DIRECTIONS,
        lambda: ablated(1, ", through: {file: x.npy}", files={"x.npy": bytes(DIRECTIONS.most + 1)}),
    ),
    "coordinates": (
        COORDINATES,
        lambda: {
            "examples": "{grid: {a: 0..9, b: 0..1999}}",
            "probes": "{p: {type: pca, rank: 4000}}",
        },
    ),
    "a search": (
        TRAINED_PAIRS,
        lambda: {
            "examples": "{grid: {a: 0..9}}",
            "include": "[]\n    answer: a\n    counterfactuals: {c: {set: {a: a + 1}}}",
            "probes": "{p: {type: das, from: c, steps: 100000, batch_size: 1024}}",
        },
    ),
    "an eraser": (
        ERASED_VALUES,
        lambda: {"examples": "{grid: {a: 0..1999, b: 0..3}}", "probes": "{p: {type: leace}}"},
    ),
    "an autoencoder": (
        WEIGHTS,
        lambda: {
            "probes": "{p: {type: sae, source: .}}",
            "files": {"cfg.json": '{"d_in": 8192, "d_sae": 1000000}'},
        },
    ),
    "a range": (limits.EVALUATION, lambda: valued("len(range(10 ** 18))")),
    "a large file": (
        limits.FILE_BYTES,
        lambda: in_file("x.csv", bytes(limits.FILE_BYTES.most + 1)),
    ),
    "a packed file": (
        limits.FILE_BYTES,
        lambda: in_file("x.csv.gz", 100 * gzip.compress(bytes(10**7))),
    ),
    "files": (
        limits.FILES,
        lambda: {"examples": "{file: '*.csv'}", "files": {f"{i}.csv": "a" for i in range(10_001)}},
    ),
    "words": (limits.EXAMPLES, lambda: in_file("x.conllu", b"1\ta\n\n" * 2_000_000)),
    "a grid": (limits.EXAMPLES, lambda: {"examples": "{grid: {a: 0..99999, b: 0..99999}}"}),
    "CSV rows": (limits.EXAMPLES, lambda: in_file("x.csv", b"a\n" + b"1\n" * 49_000_000)),
    "JSON rows": (limits.EXAMPLES, lambda: in_file("x.json", b"[" + b'{"a":1},' * 12_000_000)),
    "JSON lines": (limits.EXAMPLES, lambda: in_file("x.jsonl", b'{"a":1}\n' * 12_000_000)),
    "Parquet rows": (limits.EXAMPLES, parquet),
    "games": (
        limits.EXAMPLES,
        lambda: {
            "study": "{studyc: 1, name: big, models: {m: {source: a/b}}, "
            "tasks: {t: {examples: {othello: {file: x.txt}}}}, probes: {p: {type: linear}}}",
            "files": {"x.txt": b"f5d6\n" * 19_000_000},
        },
    ),
    "CSV cells": (limits.TABLE_VALUES, lambda: in_file("x.csv", b"a," * 49_000_000)),
    "a column for each row": (
        limits.TABLE_VALUES,
        lambda: in_file("x.jsonl", "".join(f'{{"c{i}": 1}}\n' for i in range(100_000))),
    ),
    "concepts": (limits.DEFINITIONS, lambda: {"concepts": named(5000, lambda _: "a")}),
    "a chain": (
        limits.DEFINITION_DEPTH,
        lambda: {"concepts": named(900, lambda i: f"n{i - 1} + 1" if i else "a")},
    ),
    "examples times concepts": (
        limits.DERIVED_VALUES,
        lambda: {"examples": MILLION, "concepts": named(900, lambda _: "a")},
    ),
    "a value for each example": (
        limits.VALUES,
        lambda: valued("a * 1000 + b", examples="{grid: {a: 0..99, b: 0..999}}"),
    ),
    "centroids": (
        CENTROIDS,
        lambda: {"examples": "{grid: {a: 0..2999, b: 0..29}}"},
    ),
    "answers": (
        limits.ANSWERS,
        lambda: {"include": "[]\n    answer: k", "constants": f"{{k: {list(range(2000))}}}"},
    ),
    "a wide field": (limits.PROMPT, lambda: {"prompt": "{a:999999999}"}),
    "a long prompt": (limits.PROMPT, lambda: valued("'x' * 60000", prompt="{x}{x}")),
    "many long prompts": (limits.TEXT, lambda: {"examples": MILLION, "prompt": "{a:9999}"}),
    "much derived text": (
        limits.TEXT,
        lambda: valued("f'{a:90000}'", examples="{grid: {a: 0..99999}}", probes="{p: {type: tpr}}"),
    ),
    "a long expression": (limits.EXPRESSION, lambda: valued("a" + " + a" * 100_000)),
    "a power": (limits.EVALUATION, lambda: valued("4000000 ** 4000000")),
    "a rounding": (limits.EVALUATION, lambda: valued("round(1, -10 ** 9)")),
    "a format": (limits.EVALUATION, lambda: valued("f'{a:{10 ** 10}}'")),
    "a replacement": (limits.EVALUATION, lambda: valued("('x' * 99999).replace('x', 'y' * 99999)")),
    "a join": (limits.EVALUATION, lambda: valued("('x' * 99999).join('y' * 99999)")),
    "shared lists": (limits.EVALUATION, lambda: valued("str([[[0] * 999] * 999] * 999)")),
    "a comprehension": (limits.EVALUATION, lambda: valued("['x' * 99999 for c in 'y' * 9999]")),
}


def write_case(name, folder):
    case = CASES[name][1]()
    for file, content in case.get("files", {}).items():
        (folder / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    (folder / "study.yaml").write_text(case.get("study") or STUDY.format_map(SOUND | case))
    return folder / "study.yaml"


def main():
    for name in sys.argv[1:] or CASES:
        with TemporaryDirectory() as folder:
            # In another process, since a child's peak starts from its parent's.
            writer = multiprocessing.Process(target=write_case, args=(name, Path(folder)))
            writer.start()
            writer.join()
            seconds, peak = measured_command("check", "study.yaml", folder=folder, status=2)
        print(f"{name:28} {seconds:5.1f} s {peak / 1e6:6,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
