"""The cost of `--robust`, beside one run and beside a separate run for each variant."""

import argparse
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import studyc
from benchmarks.timing import print_setup, timed
from studyc.api.preparing import prepare, read, with_variants
from studyc.core.shipped import examples
from studyc.models.devices import choose_hardware


def measure(name, folder):
    study = studyc.load(examples()[name]) | {"expect": {}}
    run = partial(studyc.run, report=False, device="cpu")
    once, _ = timed(partial(run, study, out=folder / "shared"))
    more, _ = timed(partial(run, study, out=folder / "shared", robust=True))
    ready = prepare(read(study), folder / "shared", choose_hardware("cpu"))
    tested = "SELECT DISTINCT variant FROM robustness WHERE is_affected"
    numbers = {number for (number,) in studyc.sql(folder / "shared", tested).rows}
    separate = once
    for each in with_variants(ready, robust=True, trusted=False).variants:
        if each.number in numbers:  # nobody would run one that changes nothing
            each.variant.apply(edited := deepcopy(study))
            separate += timed(partial(run, edited, out=folder / str(each.number)))[0]
    print(f"{name}: {len(numbers)} variants; one run {once:.0f} s, ", end="")
    print(f"with --robust {once + more:.0f} s, separate runs {separate:.0f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=["numbers", "truth", "greater-than"])
    print_setup("transformers")
    for name in parser.parse_args().studies:
        with TemporaryDirectory() as temporary:
            measure(name, Path(temporary))
