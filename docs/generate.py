"""Writes the reference pages from the study's models, the database, the figures and the limits."""

import json
from itertools import groupby
from pathlib import Path
from typing import get_args

import duckdb

from studyc.analyses.trained.options import ControlTask, Window
from studyc.core.registry import plugins, registered
from studyc.interventions.key_parts import AllBut, FixedSubspace, Member, Top
from studyc.reporting.catalogue import figures
from studyc.results.queries import parameters_of
from studyc.results.schema import create_schema
from studyc.spec import limits
from studyc.spec.composing import study_model, thresholds_model
from studyc.spec.concept import Concept
from studyc.spec.conversations import Classifier, FewShot, Generation, Message
from studyc.spec.counterfactuals import Counterfactual
from studyc.spec.descriptions import descriptions_of
from studyc.spec.examples import RandomTokens, Subset
from studyc.spec.locations import Download
from studyc.spec.study import Model, Split, Synthetic
from studyc.spec.thresholds import Thresholds

NOTICE = "<!-- Written by `make docs`, from {}. Edit those, not this. -->"
SECTIONS = {
    "The study": study_model(),
    "A model": Model,
    "A synthetic model": Synthetic,
    "A task": (task := get_args(study_model().model_fields["tasks"].annotation)[1]),
    "A task's examples": task.model_fields["examples"].annotation,
    **{f"Examples from `{key}`": kind for key, kind in registered("sources").items()},
    "Random tokens": RandomTokens,
    "A download": Download,
    "A sample": Subset,
    "A message": Message,
    "Demonstrations": FewShot,
    "Generation": Generation,
    "A classifier as a measure": Classifier,
    "A counterfactual": Counterfactual,
    "A split": Split,
    "A concept": Concept,
    **{f"A probe of type `{key}`": kind for key, kind in registered("probes").items()},
    **{f"An intervention of type `{k}`": kind for k, kind in registered("interventions").items()},
    "A control task": ControlTask,
    "A window, under `pool`": Window,
    "A subspace under `through`": FixedSubspace,
    "A site under `together`": Member,
    "The best sites, under `together`": Top,
    "The sites that are spared, under `together`": AllBut,
    "Thresholds": thresholds_model(),
}
CELL_KEY = ("model", "task", "prompt", "read_at", "layer", "site", "setting", "probe", "concept")
POINT_KEY = ("cell", "type", "role_dim", "row_dim", "column_dim", "filler_dim", "pool")
FIRST_TABLES = {
    "findings": "What was found, how large is it, and what was it tested against?",
    "examples": "Which prompts were used or dropped, and what did the model answer?",
    "accuracy": "How well does each model do each task?",
    "refereed": "How does a trained probe score at each layer, beside its baselines?",
    "predictions": "What did a trained probe read from each test example?",
    "verdicts": "Is a concept decodable, shaped, owned and used, in each cell?",
    "ranked_effects": "Which sites matter most under a patch, an ablation or a steering?",
    "controlled_effects": "How does an effect compare with its controls?",
    "example_effects": "What did an intervention do to each example?",
    "runs": "Which runs does the database hold, and how did each end?",
}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def default_of(field):
    if field.is_required():
        return "required"
    if field.default in (None, (), {}) or isinstance(field.default, Thresholds | Split):
        return ""
    return "`" + json.dumps(field.default).replace('"', "") + "`"


def keys_page():
    parts = [
        NOTICE.format("the docstrings in studyc/spec and each plugin"),
        "# Every key of a study file",
        "[Writing a study](study-file.md) shows them in use, and [the method](method.md) says "
        "where each threshold enters.",
    ]
    for title, section in SECTIONS.items():
        texts = descriptions_of(section)
        rows = [
            (
                f"`{(key := field.alias or name)}`",
                default_of(field),
                texts.get(key, field.description),
            )
            for name, field in section.model_fields.items()
        ]
        parts += [f"## {title}", section.__doc__, table(("Key", "Default", "Meaning"), rows)]
    return "\n\n".join(parts) + "\n"


def tables_page():
    with duckdb.connect() as connection:
        create_schema(connection)
        columns = connection.sql("""
            WITH objects AS (
                SELECT table_name, table_oid AS oid, comment FROM duckdb_tables()
                UNION ALL SELECT view_name, view_oid, comment FROM duckdb_views() WHERE NOT internal
            )
            SELECT objects.table_name, objects.comment, column_name, data_type, columns.comment
            FROM duckdb_columns() columns JOIN objects ON oid = table_oid
            WHERE schema_name = 'main' ORDER BY oid, column_index""").fetchall()
    parts = [
        NOTICE.format("the comments in the SQL files"),
        "# Every table of the results",
        "A table that has `cell` also has the columns of `cells`, and one that has "
        "`trained_probe` those of `trained_probes`; they are not repeated here. "
        "[Useful SQL](sql.md) has example queries.",
        "## Start here",
        "Most questions need only these ten.",
        table(("Table", "Answers"), [(f"[`{n}`](#{n})", use) for n, use in FIRST_TABLES.items()]),
    ]
    for (name, about), group in groupby(columns, key=lambda column: column[:2]):
        described = {column: (kind, comment) for *_, column, kind, comment in group}
        implied = CELL_KEY if "cell" in described and name != "cells" else ()
        if "trained_probe" in described and name != "trained_probes":
            implied += POINT_KEY
        rows = [(f"`{c}`", *facts) for c, facts in described.items() if c not in implied]
        parts += [f"## {name}", about, table(("Column", "Type", "Meaning"), rows)]
    return "\n\n".join(parts) + "\n"


def figures_page():
    rows = [
        (f"`{name}`", ", ".join(parameters_of(figure.query)), figure.draw.__doc__)
        for name, figure in figures().items()
    ]
    parts = [
        NOTICE.format("the docstrings of each plugin's figures"),
        "# Every figure",
        "`studyc.figure(folder, NAME, ...)` gives one as an Altair chart, and `figure(NAME, ...)` "
        "in a [template](report.md#templates). An argument that has one value in the study may be "
        "left out, and `rule` is `published` unless it is `strict`. `cell` is a column of "
        "`verdicts`; "
        "`subject` and `trained_probe` are columns of `trained_summary`, and `finding` of "
        "`findings`. An argument that only narrows a figure may be left out too.",
        table(("Name", "Arguments", "Shows"), rows),
    ]
    return "\n\n".join(parts) + "\n"


def limits_page():
    """Only its closing table is written here."""
    notice = NOTICE.format("the constants in studyc/spec/limits.py")
    prose = Path(__file__).with_name("limits.md").read_text(encoding="utf-8").split(notice)[0]
    found = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    found += [limit for plugin in plugins() for limit in plugin.limits]
    rows = [(f"{limit.most:,}", limit.of) for limit in found]
    return f"{prose}{notice}\n\n{table(('At most', 'Of'), rows)}\n"


PAGES = {
    "keys.md": keys_page,
    "tables.md": tables_page,
    "figures.md": figures_page,
    "limits.md": limits_page,
}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(__file__).with_name(file).write_text(page(), encoding="utf-8")
