"""How much the principal components hold, in plain sentences."""

from collections.abc import Callable, Iterator

from studyc.core.steps import Row
from studyc.reporting.findings import Picture, Wording
from studyc.reporting.phrases import counted, percent
from studyc.results.queries import Results


def wording(results: Results) -> Callable[[Row], Wording]:
    concepts = dict(
        results.query("SELECT task, min(concept) FROM example_values GROUP BY task").rows
    )

    def word(row: Row) -> Wording:
        first = counted(int(row["widths"]), "principal component").removeprefix("1 ")
        figures = f"{percent(row['estimate'])} of the variance is in the first {first}"
        where = {"probe": row["analysis"], "concept": concepts.get(row["task"])}
        where |= {name: row[name] for name in ("task", "model", "layer")}
        return Wording(
            figures=figures, link="#components", pictures=(Picture("principal_components", where),)
        )

    return word


def methods(results: Results) -> Iterator[str]:
    yield "Principal components are those of the distinct activations, and use no label."
