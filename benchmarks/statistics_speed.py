"""Stage 1's rank test beside a plain NumPy loop, and the time of Stages 1 to 3 on one layer."""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import studyc
from benchmarks.planted import write_planted_study
from benchmarks.timing import print_setup, timed
from studyc.analyses.centroid.methods.shuffles import null_spectra
from studyc.core.cells import form_cell
from studyc.planning.checking import check_study

PERMUTATIONS = 1000
STAGES = ("decodability", "shape", "tier", "ownership")
STRICT = ("strict_decodability", "strict_shape", "strict_ownership")


def plain_null(x, codes, permutations, rng):
    """Shuffle, sum each group with one matrix product, and take the singular values."""
    x, codes = x[codes >= 0], codes[codes >= 0]
    x, counts = x - x.mean(axis=0), np.bincount(codes)
    scaled = (np.eye(len(counts)) / np.sqrt(counts * len(x))).astype(x.dtype)
    spectra = [
        np.linalg.svd(scaled[rng.permutation(codes)].T @ x, compute_uv=False)[:-1] ** 2
        for _ in range(permutations)
    ]
    return np.array(spectra)


def race_rank_test(study, x, plain_permutations):
    codings = check_study(study).datasets["addition"].concepts.values()
    cells = [form_cell(coding.codes, np.arange(len(x)), 30) for coding in codings]
    cells = [cell.row_codes for cell in cells if len(cell.values) > 1]
    rng = np.random.default_rng(0)
    ours, fast = timed(partial(null_spectra, x.astype(float), cells, PERMUTATIONS, rng))
    theirs, plain = timed(lambda: [plain_null(x, c, plain_permutations, rng) for c in cells])
    for mine, other in zip(fast, plain, strict=True):
        error = 6 * mine[:, 0].std() / np.sqrt(plain_permutations)
        assert abs(mine[:, 0].mean() - other[:, 0].mean()) < error
    theirs *= PERMUTATIONS / plain_permutations
    print(f"  rank test of {len(cells)} cells: {ours:.1f} s; plain NumPy {theirs:.0f} s", end="")
    print(f" (from {plain_permutations} shuffles), {theirs / ours:.1f}×", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[960, 4096])
    parser.add_argument("--plain-permutations", type=int, default=50)
    options = parser.parse_args()
    print_setup("scipy")
    for width in options.widths:
        with TemporaryDirectory() as name:
            study, x = write_planted_study(Path(name), width=width, diagnostics=True)
            print(f"\n51 concepts, {len(x):,} × {width:,}")
            if width == options.widths[0]:
                race_rank_test(study, x, options.plain_permutations)
            whole, run = timed(partial(studyc.run, study, out=Path(name, "run")))
            query = "SELECT step, sum(seconds) FROM timings GROUP BY step ORDER BY 2 DESC"
            seconds = dict(studyc.sql(run.folder, query).rows)
            print("  " + ", ".join(f"{step} {s:.1f}" for step, s in seconds.items()))
            stages, strict = (sum(seconds[step] for step in steps) for steps in (STAGES, STRICT))
            print(f"  Stages 1 to 3: {stages:.0f} s; their strict verdicts: {strict:.0f} s")
            print(f"  whole run with diagnostics: {whole:.0f} s")
            print(" ", studyc.sql(run.folder, "FROM funnel").records()[0], flush=True)


if __name__ == "__main__":
    main()
