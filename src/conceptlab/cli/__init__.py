"""The `conceptlab` command. Each subcommand is a module that imports heavy libraries late."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from conceptlab import __version__
from conceptlab.cli import (
    accept,
    annotate,
    archive,
    classify,
    doctor,
    export,
    gc,
    init,
    plan,
    predict,
    run,
    status,
    tables,
)
from conceptlab.cli.planning import SnakemakeCommand
from conceptlab.errors import InputError

app = typer.Typer(
    name="conceptlab",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("init")(init.create_study)
app.command("run", cls=SnakemakeCommand)(run.run_workflow)
app.command("doctor", cls=SnakemakeCommand)(doctor.check_machine)
app.command("plan", cls=SnakemakeCommand)(plan.print_plan)
app.command("status", cls=SnakemakeCommand)(status.print_status)
app.command("tables", cls=SnakemakeCommand)(tables.write_partial_tables)
app.command("accept", cls=SnakemakeCommand)(accept.accept_earlier_code)
app.command("gc", cls=SnakemakeCommand)(gc.collect_garbage)
app.command("archive", cls=SnakemakeCommand)(archive.create_archive)
app.command("annotate", cls=annotate.AnnotateCommand)(annotate.annotate_files)
app.command("export")(export.export_model)
app.command("predict")(predict.print_next_words)
app.command("classify")(classify.classify_texts)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def describe_program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Does training on concepts instead of tokens help your model on your data?"""


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="conceptlab")
    except InputError as error:
        sys.exit(f"conceptlab: {error}")
    except SystemExit as exit_request:
        if exit_request.code:
            raise
