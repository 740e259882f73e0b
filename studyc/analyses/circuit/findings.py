"""The smallest faithful circuit of each search, in plain sentences."""

from collections.abc import Callable, Iterator

from studyc.core.steps import Row
from studyc.reporting.findings import Picture, Wording
from studyc.reporting.methods import threshold
from studyc.reporting.phrases import counted, estimate, indexed, measure_name, percent
from studyc.reporting.tables import shown
from studyc.results.queries import Results

_KEYS = ("intervention", "model", "task", "prompt")
_REPORTED = f"""
SELECT *, intervention AS analysis
FROM circuit_searches JOIN circuits USING ({", ".join(_KEYS)}) WHERE reported"""
_METHODS = {
    "eap": "edge attribution patching (Syed et al. 2023)",
    "eap_ig": "edge attribution patching with integrated gradients over {steps} steps (Hanna et al. 2024)",
}


def wording(results: Results) -> Callable[[Row], Wording]:
    reported = indexed(results.query(_REPORTED).records(), "analysis", *_KEYS[1:])

    def word(row: Row) -> Wording:
        [circuit] = reported(row)
        level = circuit["level"]
        parts = f"{counted(circuit['n_edges'], 'edge')} among {circuit['n_nodes']:,} heads and MLPs"
        share = estimate(row, "estimate", is_share=True, ends="")
        figures = f"the circuit does {share} of what the model does"
        figures += f", against {percent(row['baseline'])} for random circuits"
        details = [
            f"Pruning leaves {parts}. Without them, the model keeps {percent(circuit['complement_faithfulness'])}.",
            f"The {measure_name(circuit['measure'])} is {shown(circuit['model_value'])} in the model, "
            f"{shown(circuit['value'])} in the circuit and {shown(circuit['empty_value'])} after the counterfactual.",
            f"{circuit['n_significant']:,} of {circuit['n_candidates']:,} {level} have a score that differs from zero after correcting for their number.",
        ]
        if circuit["cmd"] is not None:
            details.append(
                f"MIB's areas are a CMD of {shown(circuit['cmd'])} and a CPR of {shown(circuit['cpr'])}, "
                f"against {shown(circuit['random_cmd'])} and {shown(circuit['random_cpr'])} for random circuits."
            )
        return Wording(
            claim=f"a circuit of the best {level} is faithful",
            headline=f"The best {circuit['size']:,} of {circuit['n_candidates']:,} {level} make a faithful circuit.",
            figures=figures,
            numbers=f"With {row['site']}, {figures}; {counted(row['n_units'], 'independent unit')}.",
            details=tuple(details),
            link="#circuits",
            pictures=(Picture("faithfulness_by_size", {key: circuit[key] for key in _KEYS}),),
        )

    return word


def methods(results: Results) -> Iterator[str]:
    query = "FROM circuit_searches WHERE n_candidates IS NOT NULL ORDER BY ALL"
    for row in results.query(query).records():
        tested = "the same" if row["part"] == "all" else f"{row['n_tested']:,} held-out"
        yield (
            f"In {row['intervention']} we scored the {row['n_candidates']:,} {row['level']} of {row['model']} by {_METHODS[row['method']].format_map(row)}, "
            f"on the {measure_name(row['measure'])} of {row['n_searched']:,} examples against “{row['counterfactual']}”, and tested circuits on {tested} examples."
        )
    yield (
        f"A circuit counted as faithful if its share of the difference between the model and the counterfactual lay surely within {threshold(results, 'faithful_within')} of 1, "
        f"and above that of {threshold(results, 'random_circuits')} random circuits of its size."
    )
