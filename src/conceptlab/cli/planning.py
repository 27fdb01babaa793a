"""What the commands that take Snakemake's arguments share."""

import argparse
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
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
    """Add the Snakefile, and the nearest conceptlab.yaml below the files that `arguments` name."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="*", action="extend", default=[])
    named_files = parser.parse_known_args(arguments)[0].configfile
    names_study = any(Path(name).name == STUDY_FILE for name in named_files)
    study_file = None if names_study else find_nearest_file(STUDY_FILE)
    files = [*([str(study_file)] if study_file else []), *named_files]
    config = ["--configfile", *files] if files else []
    snakefile = ["--snakefile", str(PROJECT_DIRECTORY / "Snakefile")]
    nested = [*_nest_settings(arguments)]
    if not named_files:
        return [*config, *snakefile, *nested]  # `--snakefile` ends the list of files
    end = nested.index("--") if "--" in nested else len(nested)
    return [*snakefile, *nested[:end], *config, *nested[end:]]  # the last `--configfile` counts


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
def plan_workflow(
    arguments: Sequence[str], is_writer: bool = False
) -> Iterator[tuple[Pipeline, Planner]]:
    """Yield the plan of `conceptlab run ARGUMENTS`, in its working directory.

    With `is_writer`, the study is locked.
    """
    from conceptlab.pipeline.snakemake.api import load_snakefile, parse_arguments
    from conceptlab.pipeline.snakemake.settings import LOCAL_EXECUTORS
    from conceptlab.store.lock import lock_study

    args = parse_arguments(build_snakemake_arguments(arguments))
    with load_snakefile(args) as variables:
        pipeline = variables["pipeline"]
        with lock_study(Path(pipeline.root_paths.root)) if is_writer else nullcontext():
            planner = pipeline.plan_targets(args.targets, args.executor not in LOCAL_EXECUTORS)
            if not planner.jobs:
                raise InputError(f"No rule makes the targets {args.targets}.")
            yield pipeline, planner


def format_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    from tabulate import tabulate

    alignment = ["left", *["right"] * (len(header) - 1)] if rows else None
    return tabulate(rows, header, tablefmt="plain", disable_numparse=True, colalign=alignment)
