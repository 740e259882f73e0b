"""Lists a sweep's results one example at a time: its effects, and the texts that it generated."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from studyc.core.steps import Row

from .controls import KEYS
from .damage import text_rows
from .search import Searched


def example_rows(searched: Searched, most: int | None) -> Iterator[Row]:
    """A site has all of its examples or none, so that their mean is always its effect."""
    n_sites, n_positions, n_measures = searched.effects.shape[1:]
    if not searched.effects.size:
        return
    sizes = np.abs(np.nansum(searched.effects, axis=0)).max(axis=1)[:, 0]
    count = n_sites if most is None else most // searched.effects[:, 0].size
    sites = np.sort(np.argsort(-sizes, kind="stable")[:count])
    tokens: dict[tuple[int, int], Row] = {}
    # Under `restore` the counterfactual is what runs, and the example is the source.
    ends = [4, 5] if searched.search.labels["replacement"] == "example" else [2, 3]
    spots = searched.pairs.arrays["spots"][:, [0, 1, *ends]].tolist() if count else []
    for pair, position, start, stop in spots:
        tokens.setdefault((pair, position), {"first_token": start})["last_token"] = stop - 1
    rows = searched.pairs.arrays["rows"]
    for trial, position, measure in product(sites, range(n_positions), range(n_measures)):
        labels = searched.labels(trial, position, measure)
        effects = searched.effects[:, trial, position, measure]
        for pair in np.flatnonzero(np.isfinite(effects)).tolist():
            figures = {"baseline": searched.baseline[pair, measure], "effect": effects[pair]}
            figures |= tokens.get((pair, position), {})
            yield {key: labels[key] for key in KEYS} | {"example": rows[pair]} | figures


def generation_rows(searched: Searched) -> Iterator[Row]:
    """Those of the unchanged model stand under each site, to be read beside its own."""
    search, context = searched.search, searched.context
    if search.setup is None or search.setup.scorers is None or not searched.effects.size:
        return
    bases = search.setup.prompts.bases.examples(context)
    n_pairs, n_sites, n_positions, _ = searched.effects.shape
    unchanged = search.grid.read("unchanged_texts", context)
    grids = [(search.grid, ["changed"])]
    grids += [(search.controls, search.controls.layers[0][0].controls)] if search.controls else []
    changes = {
        name: [x.reshape(n_pairs, n_sites, len(names), *x.shape[2:])[:, :, number] for x in arrays]
        for grid, names in grids
        for arrays in [[grid.read(key, context) for key in ("texts", "effects")]]
        for number, name in enumerate(names)
    }
    for place in np.ndindex(n_pairs, n_sites, n_positions):
        pair, trial, position = place
        if changes["changed"][0][place][0, 0] < 0:
            continue
        labels = searched.labels(trial, position, 0)
        row = {key: labels[key] for key in KEYS if key != "measure"} | {
            "example": searched.pairs.arrays["rows"][pair]
        }
        prompt = bases[searched.pairs.arrays["examples"][pair]].prompt
        texts = {"unchanged": (unchanged[pair], 0)} | {
            name: (x[place], by[place]) for name, (x, by) in changes.items()
        }
        for name, (samples, effects) in texts.items():
            rows = text_rows(
                search.setup.scorers,
                prompt,
                samples,
                search.grid.measures,
                searched.baseline[pair] + effects,
            )
            yield from (row | each | {"change": name.removesuffix(" 0")} for each in rows)
