"""Arguments and exit status.

0 is done, 2 an error that the user can fix, 3 a failed expectation, 130 an interruption, and 1
anything else.
"""

import atexit
import gc
import json
import sys
from contextlib import suppress
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

import studyc
from studyc import StepFailure, UserError, api, cli
from studyc.cli.formats import Format
from studyc.core.shipped import examples
from studyc.models.devices import DeviceMap

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")

app = typer.Typer(
    help="Compile a study of a language model into verdicts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The run's folder. [default: runs/NAME]")
]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:N or mps. [default: the fastest]")
]
Trust = Annotated[
    bool,
    typer.Option("--trust-remote-code", help="Let the study's models run code that they bring."),
]
Robust = Annotated[
    bool, typer.Option("--robust", help="With the usual variants, such as other seeds.")
]
TemplateFolder = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Jinja templates that override or add to studyc's."),
]


ReportOut = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where to write. [default: DIR/report]")
]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"studyc {version('studyc')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    example: Annotated[str, typer.Argument(help=", ".join(examples()) + ".")] = "starter",
) -> None:
    """Write a commented starter study, or a copy of a shipped one."""
    path = api.init(example)
    print(path)
    cli.output.tell(f"Next: studyc check {path}")


@app.command()
def check(
    study: StudyPath,
    all_warnings: Annotated[
        bool, typer.Option("--all-warnings", help="List each warning, and group none.")
    ] = False,
) -> None:
    """Report every error in a study. Needs no model and no network."""
    checked = api.preparing.read(study, download=False)
    cli.output.tell_warnings(checked.file.findings.diagnostics, every=all_warnings)
    cli.output.print_units(checked.units)
    cli.output.print_pairs(checked)
    print(f"{study}: ok")


@app.command()
def plan(
    study: StudyPath,
    out: Out = None,
    device: Device = None,
    trust_remote_code: Trust = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print every step, as JSON.")] = False,
    robust: Robust = False,
) -> None:
    """Show the steps, which are cached, and the time, disk and memory needed. Loads no weights."""
    preview = api.plan(
        study, out=out, device=device, trust_remote_code=trust_remote_code, robust=robust
    )
    cli.output.tell_warnings(preview.warnings)
    (cli.output.print_plan_json if as_json else cli.output.print_plan)(preview)


@app.command()
def run(
    study: StudyPath,
    out: Out = None,
    device: Device = None,
    device_map: Annotated[
        str | None,
        typer.Option(metavar="MAP", help="Spread each model over devices: auto, or a JSON map."),
    ] = None,
    trust_remote_code: Trust = False,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", help="Start N workers here; the first get a GPU each."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Join a Dask cluster that shares DIR.")
    ] = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to wait for a suitable worker.")
    ] = 30,
    templates: TemplateFolder = None,
    report: Annotated[bool, typer.Option(help="Whether to write the report.")] = True,
    tables: Annotated[bool, typer.Option("--tables", help="Also print the main tables.")] = False,
    robust: Robust = False,
) -> None:
    """Run what is not cached, and write the database and the report."""
    with cli.progress.ProgressBars() as progress:
        done = api.run(
            study,
            out=out,
            device=device,
            device_map=_device_map(device_map),
            trust_remote_code=trust_remote_code,
            workers=workers,
            scheduler=scheduler,
            wait=wait,
            templates=templates,
            report=report,
            robust=robust,
            progress=progress,
            warn=progress.warn,
        )
    cli.output.print_run(done, tables=tables)
    if done.failed_expectations:
        raise typer.Exit(3)


@app.command()
def clean(
    study: StudyPath,
    out: Out = None,
    device: Device = None,
    trust_remote_code: Trust = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List it, and free nothing.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Also free what another study in the folder needs.")
    ] = False,
    robust: Robust = False,
) -> None:
    """Free the cache that no step of the study needs. Results stay."""
    done = api.clean(
        study,
        out=out,
        device=device,
        trust_remote_code=trust_remote_code,
        dry_run=dry_run,
        force=force,
        robust=robust,
    )
    cli.output.print_cleaning(done, dry_run=dry_run)


@app.command()
def report(folder: Folder, templates: TemplateFolder = None, out: ReportOut = None) -> None:
    """Render the report again, from the database alone."""
    print(api.report(folder, templates=templates, out=out))
    cli.output.tell_notice(api.sql(folder, "SELECT 1"))


@app.command()
def export(
    folder: Folder,
    formats: Annotated[
        list[str],
        typer.Argument(
            metavar="FORMAT...",
            help="Tables: latex, markdown, csv. Figures: svg, pdf, png, vega-lite. Circuits: mib.",
        ),
    ],
    cell: Annotated[int | None, typer.Option(help="Export this cell's evidence instead.")] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Write just this table or figure. Repeat it for more."),
    ] = None,
    templates: TemplateFolder = None,
    out: ReportOut = None,
) -> None:
    """Write the report's tables and figures as files, for a paper."""
    paths = api.export(folder, formats, cell=cell, only=only or (), templates=templates, out=out)
    for path in paths:
        print(path)
    cli.output.tell_notice(api.sql(folder, "SELECT 1"))


@app.command()
def sql(
    folder: Folder,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="For example: FROM verdicts")],
    form: Annotated[Format, typer.Option("--format")] = Format.table,
) -> None:
    """Query a run's results. The query can change nothing."""
    cli.output.print_result(result := api.sql(folder, query), form)
    cli.output.tell_notice(result)


@app.command()
def apply(
    folder: Folder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The new examples.")],
    probe: Annotated[str | None, typer.Option(metavar="NAME", help="The probe.")] = None,
    concept: Annotated[str | None, typer.Option(metavar="NAME", help="Its concept.")] = None,
    pool: Annotated[str | None, typer.Option(metavar="NAME", help="Its pooling.")] = None,
    layer: Annotated[int | None, typer.Option(help="[default: the one chosen]")] = None,
    trained_probe: Annotated[
        int | None, typer.Option(metavar="N", help="In place of those, one fit of `scores`.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Where the model is now, if it has moved.")
    ] = None,
    form: Annotated[Format, typer.Option("--format")] = Format.csv,
    device: Device = None,
    trust_remote_code: Trust = False,
) -> None:
    """Score new examples with a run's trained probe and its threshold."""
    result = api.apply(
        folder,
        file,
        probe=probe,
        concept=concept,
        pool=pool,
        layer=layer,
        trained_probe=trained_probe,
        source=source,
        device=device,
        trust_remote_code=trust_remote_code,
        warn=lambda diagnostic: cli.output.tell_warnings([diagnostic]),
    )
    cli.output.print_result(result, form)


@app.command()
def schema() -> None:
    """Print the study file's JSON Schema, for editors."""
    print(json.dumps(api.schema(), indent=2))


@app.command()
def train_othello(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder for the model.")],
    layers: int = 8,
    width: int = 512,
    heads: int = 8,
    games: Annotated[int, typer.Option(help="Random games, each seen once.")] = 20_000_000,
    batch: Annotated[int, typer.Option(help="Games in a step.")] = 512,
    seed: int = 0,
    device: Device = None,
) -> None:
    """Train a model of OthelloGPT's design, by default of its size."""
    with cli.progress.ProgressBars() as progress:
        done = api.train_othello(
            folder,
            layers=layers,
            width=width,
            heads=heads,
            games=games,
            batch=batch,
            seed=seed,
            device=device,
            progress=progress,
        )
    cli.output.tell(f"Its top prediction is legal in {done.legal_top_moves:.2%} of new positions.")
    print(folder)


def _device_map(text: str | None) -> DeviceMap:
    if text is None or text in _STRATEGIES:
        return text
    with suppress(ValueError):
        if isinstance(mapping := json.loads(text), dict) and mapping:
            return mapping
    hint = f"give {', '.join(_STRATEGIES)}, or JSON that names a device for each module"
    raise UserError(f"`{text}` is no device map", hint)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows has a code page by default
    if arguments is None:  # a command of its own, whose imports leave nothing to collect
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="studyc")
    except UserError as error:
        cli.output.tell(error if isinstance(error, studyc.StudyError) else f"error: {error}")
        sys.exit(2)
    except StepFailure as error:
        cli.output.tell(error)
        sys.exit(1)
