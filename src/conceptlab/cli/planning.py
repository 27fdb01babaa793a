"""What the commands that take Snakemake's arguments share."""

import io
import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from typer.core import TyperCommand

from conceptlab.errors import InputError
from conceptlab.pipeline.paths import PROJECT_DIRECTORY, STUDY_FILE

if TYPE_CHECKING:
    from conceptlab.pipeline.planner import Planner
    from conceptlab.pipeline.workflow import Pipeline

_DOTTED_SETTING = re.compile(r"([A-Za-z_][\w-]*)((?:\.[^.=]+)+)=(.*)", re.DOTALL)


class SnakemakeCommand(TyperCommand):
    """Parses its own options, and leaves every other argument, verbatim, in `context.args`."""

    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        options = {name: each for each in self.get_params(context) for name in each.opts}
        own, others, remaining = [], [], iter(args)
        for argument in remaining:
            option: Any = options.get(argument.partition("=")[0])
            if option:
                has_value = not option.is_flag and "=" not in argument
                own += [argument, *islice(remaining, int(has_value))]
            else:
                others.append(argument)
        super().parse_args(context, own)
        context.args = others
        return list(context.args)

    def collect_usage_pieces(self, context: Any) -> list[str]:
        return [*super().collect_usage_pieces(context), "[SNAKEMAKE ARGUMENTS]..."]


def find_nearest_file(name: str) -> Path | None:
    candidates = (directory / name for directory in (Path.cwd(), *Path.cwd().parents))
    return next(filter(Path.is_file, candidates), None)


def build_snakemake_arguments(arguments: Sequence[str]) -> list[str]:
    """Prepend the Snakefile and the nearest conceptlab.yaml, which `arguments` can override."""
    study_file = find_nearest_file(STUDY_FILE)
    config = ["--configfile", str(study_file)] if study_file else []
    # The last of these must take exactly one value.
    return [
        *config,
        "--snakefile",
        str(PROJECT_DIRECTORY / "Snakefile"),
        *_nest_settings(arguments),
    ]


def _nest_settings(arguments: Sequence[str]) -> Iterator[str]:
    """Rewrite `--config a.b=c` as `--config a={"b": "c"}`. Snakemake rejects dotted keys."""
    is_setting = False
    for argument in arguments:
        if argument.startswith("--config="):
            yield "--config"
            is_setting, argument = True, argument.removeprefix("--config=")
        elif argument.startswith("-"):
            is_setting = argument in ("--config", "-C")
        if is_setting and (match := _DOTTED_SETTING.fullmatch(argument)):
            try:
                value = yaml.load(match[3], yaml.BaseLoader)
            except yaml.YAMLError:
                value = match[3]
            for key in reversed(match[2][1:].split(".")):
                value = {key: "" if value is None else value}
            argument = f"{match[1]}={json.dumps(value, ensure_ascii=False)}"
        yield argument


@contextmanager
def plan_workflow(arguments: Sequence[str]) -> Iterator[tuple[Pipeline, Planner]]:
    """Yield the plan of `conceptlab run ARGUMENTS`, in its working directory. It takes no lock."""
    from snakemake.api import SnakemakeApi
    from snakemake.cli import parse_args, parse_config
    from snakemake.settings.types import ConfigSettings, OutputSettings, Quietness, ResourceSettings
    from snakemake_interface_common.exceptions import WorkflowError

    from conceptlab.pipeline.workflow import LOCAL_EXECUTORS

    messages = io.StringIO()
    try:
        with redirect_stderr(messages):  # Snakemake announces its profiles
            args = parse_args(build_snakemake_arguments(arguments))[1]
        config = ConfigSettings(config=parse_config(args.config), configfiles=args.configfile)
    except SystemExit:
        raise InputError(messages.getvalue().strip().rpartition("\n")[2]) from None
    except (ValueError, OSError, WorkflowError) as error:
        raise InputError(str(error)) from None
    with SnakemakeApi(OutputSettings(dryrun=True, quiet={Quietness.ALL})) as api:
        workflow = api.workflow(
            ResourceSettings(cores=1), config, snakefile=args.snakefile, workdir=args.directory
        )
        logging.disable(logging.INFO)  # Snakemake announces the config files, even when quiet
        try:
            pipeline = workflow._workflow.globals["pipeline"]
        finally:
            logging.disable(logging.NOTSET)
        planner = pipeline.plan_targets(args.targets, args.executor not in LOCAL_EXECUTORS)
        if not planner.jobs:
            raise InputError(f"No rule makes the targets {args.targets}.")
        yield pipeline, planner


def format_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    from tabulate import tabulate

    alignment = ["left", *["right"] * (len(header) - 1)] if rows else None
    return tabulate(rows, header, tablefmt="plain", disable_numparse=True, colalign=alignment)
