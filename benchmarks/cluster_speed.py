"""Two workers against one, and what planning and scheduling cost when steps cost nothing."""

import argparse
import logging
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from distributed import Client, LocalCluster
from transformers import LlamaConfig

import studyc
from benchmarks.timing import print_setup, timed
from studyc.api.pools import open_pool
from studyc.api.preparing import prepare, read
from studyc.core.steps import Artifact
from studyc.engine.executor import Executor
from studyc.engine.progress import Progress
from studyc.engine.running import Runner
from studyc.models.devices import choose_hardware

VERDICTS = """
    SELECT decodable, shape, tier, ownership, causally_active, strict_shape, strict_ownership,
        strict_causally_active
    FROM verdicts ORDER BY cell"""


@contextmanager
def single_threaded(count):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        memory_limit=0,
        resources={"accelerator": 1},
        **options,
    ) as cluster:
        yield cluster.scheduler_address


def speed_up(folder, source):
    concepts = {"a_units": "a % 10", "b_units": "b % 10", "a_tens": "a // 10", "b_tens": "b // 10"}
    concepts["last_digit"] = {"value": "answer % 10", "related": ["a_units", "b_units"]}
    task = {
        "examples": {"grid": {"a": "10..69", "b": "10..59"}},
        "prompt": {"bare": "{a}+{b}=", "asked": "Output ONLY a number. {a}+{b}="},
        "answer": "a + b",
        "keep": "all",
        "concepts": concepts,
    }
    study = {
        "studyc": 1,
        "name": "workers",
        "models": {"model": {"source": source, "layers": [4, 8, 16, 24, 28], "dtype": "float32"}},
        "tasks": {"addition": task},
        "probes": {"geometry": {"type": "centroid"}},
        "thresholds": {"ablation_examples": 32, "patching_pairs": 16},
    }
    studyc.plan(study, out=folder)  # downloads and imports, before any clock starts
    seconds, verdicts = {}, {}
    for count in (1, 2):
        with single_threaded(count) as address:
            out = folder / str(count)
            seconds[count], _ = timed(partial(studyc.run, study, out=out, scheduler=address))
        verdicts[count] = studyc.sql(out, VERDICTS).rows
        [(busy,)] = studyc.sql(out, "SELECT sum(seconds) FROM timings").rows
        print(f"{count} worker(s): {seconds[count]:.0f} s; steps {busy:.0f} s", flush=True)
    assert verdicts[1] == verdicts[2]
    print(f"{len(verdicts[1])} cells: {seconds[1] / seconds[2]:.2f}×", flush=True)


def compute_nothing():
    def write_names(bench, steps):
        for step in steps:
            bench._index.write(step, Artifact(reason=step.name))

    Executor._run = write_names


def overhead(folder, layers):
    study = studyc.load(studyc.init("arithmetic", folder))
    for width, model in enumerate(study["models"].values(), start=1):
        source = folder / f"model{width}"
        LlamaConfig(hidden_size=64 * width, num_hidden_layers=layers).save_pretrained(source)
        model.update(source=str(source), layers="all")

    def run(out, address):
        """The seconds of planning, and of running the plan."""
        with open_pool(None, address, 30, "cpu", None, Progress()) as pool:
            pool.hardware(for_models=True)
            planning, ready = timed(lambda: prepare(read(study), out, choose_hardware("cpu")))
            with ready.locked():
                runner = Runner(ready.plan, ready.index, pool, Progress())
                running, _ = timed(runner.run)
        cells, steps = len(ready.plan.tables["cells"]), len(ready.plan.steps)
        size = f"{cells:,} cells, {steps:,} steps, {len(runner.tally.timings):,} batches"
        return f"{size}: planning {planning:.1f} s, running {running:.1f} s"

    compute_nothing()
    print("In one process:", run(folder / "alone", None), flush=True)
    print("All cached:", run(folder / "alone", None), flush=True)
    with single_threaded(2) as address, Client(address, set_as_default=False) as client:
        client.run(compute_nothing)
        print("On two workers:", run(folder / "cluster", address), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--only", choices=["speed-up", "overhead"])
    options = parser.parse_args()
    print_setup("distributed")
    if options.only != "overhead":
        with TemporaryDirectory() as folder:
            speed_up(Path(folder), options.source)
    for layers in (5, 50) if options.only != "speed-up" else ():
        with TemporaryDirectory() as folder:
            overhead(Path(folder), layers)


if __name__ == "__main__":
    main()
