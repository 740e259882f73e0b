"""The verbs that read a finished run. Those that draw import Altair late, as it takes a second."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from studyc.core.files import PathName
from studyc.errors import UserError, first_line
from studyc.results.database import open_results
from studyc.results.queries import Result

if TYPE_CHECKING:
    import altair


def sql(folder: PathName, query: str, /, **parameters: Any) -> Result:
    """Runs a query that can change nothing and read no other file.

    `folder`: The folder of a run.
    `query`: SQL, in DuckDB's dialect.
    `parameters`: The value of each `$name` in the query.
    """
    with open_results(Path(folder)) as results:
        return results.query(query, **parameters)


def report(
    folder: PathName, *, templates: PathName | None = None, out: PathName | None = None
) -> Path:
    """Renders the report from the database alone, and returns its path.

    `folder`: The folder of a run.
    `templates`: A folder of Jinja templates that override or add to studyc's.
    `out`: Where to write; by default `report` in the folder.
    """
    from studyc.reporting.writing import write_report

    return write_report(Path(folder), *_templates_and_out(folder, templates, out))


def export(
    folder: PathName,
    formats: str | Sequence[str],
    *,
    cell: int | None = None,
    only: str | Sequence[str] = (),
    templates: PathName | None = None,
    out: PathName | None = None,
) -> list[Path]:
    """Writes the report's tables and figures as files.

    `folder`, `templates`, `out`: As for `report`.
    `formats`: `csv`; of tables `latex` or `markdown`; of figures `svg`, `pdf`, `png`, `vega-lite`;
        of circuits `mib`.
    `cell`: A cell of `verdicts`, whose evidence is written in place of the report's.
    `only`: The names of the tables and figures to write, as their files have them. By default all.
    """
    from studyc.reporting.writing import write_exhibits

    forms = [form.lower() for form in ([formats] if isinstance(formats, str) else formats)]
    names = [only] if isinstance(only, str) else only
    places = _templates_and_out(folder, templates, out)
    return write_exhibits(Path(folder), forms, cell, names, *places)


def _templates_and_out(
    folder: PathName, templates: PathName | None, out: PathName | None
) -> tuple[Path | None, Path]:
    return None if templates is None else Path(templates), Path(out or Path(folder, "report"))


def figure(folder: PathName, name: str, /, **arguments: Any) -> "altair.TopLevelMixin":
    """One of the report's figures.

    `folder`: The folder of a run.
    `name`: The figure's name.
    `arguments`: Those of that figure. One that has one value in the study may be left out.
    """
    from studyc.reporting.catalogue import figures, rows_of

    with open_results(Path(folder)) as results:
        result = rows_of(results, name, arguments)
    if not result.rows:
        given = ", ".join(f"{key}={value!r}" for key, value in result.parameters.items())
        raise UserError(f"the figure `{name}` has nothing to show for {given or 'this study'}")
    return figures()[name].chart(result.records())


def weights(
    folder: PathName, *, cell: int | None = None, trained_probe: int | None = None
) -> dict[str, NDArray[Any]]:
    """The arrays of a centroid probe's cell, or of a trained probe.

    `folder`: The folder of a run.
    `cell`, `trained_probe`: One of these: a number from `verdicts`, or from `scores`.
    """
    if (cell is None) == (trained_probe is None):
        raise UserError("name either a `cell` of `verdicts` or a `trained_probe` of `scores`")
    table, key = ("scores", "trained_probe") if cell is None else ("verdicts", "cell")
    number = trained_probe if cell is None else cell
    query = f"SELECT weights, reason FROM {table} WHERE {key} = $number ORDER BY weights LIMIT 1"
    for file, reason in sql(folder, query, number=number).rows:
        if file is None:
            raise UserError(f"{key} {number} has no weights: {reason}")
        try:
            return load_file(Path(folder, file))
        except (OSError, SafetensorError) as error:
            hint = "running the study again writes it"
            raise UserError(f"cannot read {file}: {first_line(error)}", hint) from None
    raise UserError(f"`{table}` has no {key} {number}")
