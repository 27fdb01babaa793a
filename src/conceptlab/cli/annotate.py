"""`conceptlab annotate`."""

import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
import yaml
from filelock import FileLock, Timeout

from conceptlab.cli.planning import SnakemakeCommand, format_table
from conceptlab.errors import InputError
from conceptlab.files import expand_path
from conceptlab.pipeline.paths import PROJECT_DIRECTORY

if TYPE_CHECKING:
    from conceptlab.integrations.annotate_shards import ShardPlan

SNAKEFILE = PROJECT_DIRECTORY / "workflow" / "rules" / "annotate.smk"


class AnnotateCommand(SnakemakeCommand):
    def collect_usage_pieces(self, context: Any) -> list[str]:
        return ["FILES...", *super().collect_usage_pieces(context)]


def annotate_files(
    context: typer.Context,
    output: Annotated[Path, typer.Option("--output", "-o", help="The directory of the shards.")],
    source: Annotated[
        str, typer.Option(help="A source's name, `file.py:name` or `package.module:name`.")
    ] = "wordnet",
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="An option of `conceptlab.annotate`, with a YAML value, such as max_members=4, "
            "language=de, path=terms.csv or model.name=NAME. Repeat it for each.",
        ),
    ] = None,
    text_column: Annotated[
        str | None,
        typer.Option(help="By default: prompt with completion, messages, conversations or text."),
    ] = None,
    drop_column: Annotated[
        list[str] | None, typer.Option(help="A column to omit. Repeat it for each.")
    ] = None,
    shard_size: Annotated[
        int | None, typer.Option(min=1, help="Rows in a shard. By default, 2 to 32 MB of them.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace shards of other inputs or settings.")
    ] = False,
) -> None:
    """Add concept sets to the rows of files, directories or globs, and write Parquet shards.

    Each shard is one job, and the same command resumes an interrupted run. After the files, it
    takes Snakemake's arguments, such as --cores 8, --profile slurm and --dry-run.
    """
    patterns = [*takewhile(lambda argument: not argument.startswith("-"), context.args)]
    paths, options = _list_input_paths(patterns, output), _parse_settings(settings or [])
    arguments = ["--snakefile", str(SNAKEFILE), *context.args[len(patterns) :]]

    from conceptlab.integrations.annotate_inputs import InputFiles
    from conceptlab.integrations.annotate_shards import plan_shards, write_job_inputs
    from conceptlab.pipeline.snakemake.api import parse_arguments
    from conceptlab.pipeline.snakemake.settings import LOCAL_EXECUTORS

    args = parse_arguments(arguments)
    if args.targets:
        raise InputError(f"Name the files {args.targets} before Snakemake's arguments.")
    files = InputFiles(paths, options.pop("text_column", text_column), drop_column or [])
    plan, extent = plan_shards(files, output, source, options, shard_size)
    plan.is_cluster = args.executor not in LOCAL_EXECUTORS
    if plan.is_cluster:
        _check_placements(args)
    if args.dryrun:
        _check_foreign_shards(plan, overwrite)
        print(_describe_work(plan, extent.row_count))
        return
    with _lock_directory(plan):
        for path in _check_foreign_shards(plan, overwrite):
            path.unlink()
        print(_describe_work(plan, extent.row_count), flush=True)
        if plan.list_pending_indices():
            write_job_inputs(plan, files, extent.schema)
            _run_jobs(plan, [*arguments, *([] if args.cores or args.jobs else ["--cores", "all"])])
        _print_summary(plan)


def _list_input_paths(patterns: Sequence[str], output_directory: Path) -> list[Path]:
    paths = (path for pattern in patterns for path in expand_path(Path(pattern).expanduser()))
    distinct = {path.resolve(): path for path in paths}
    # The output directory may be below an input directory.
    kept = [path for real, path in distinct.items() if real.parent != output_directory.resolve()]
    if not kept or any(
        Path(each).resolve().parent == output_directory.resolve() for each in patterns
    ):
        raise InputError(
            "Name at least one input file, and none in the output directory: "
            "conceptlab annotate corpus.jsonl --output annotated"
        )
    return kept


def _parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for setting in settings:
        key, separator, text = setting.partition("=")
        if not separator:
            raise InputError(f"--set {setting!r}; expected KEY=VALUE.")
        if key == "num_proc":
            raise InputError("The command runs one process for each shard. Use --cores.")
        *parents, name = key.split(".")
        group = options
        for parent in parents:
            if not isinstance(group := group.setdefault(parent, {}), dict):
                raise InputError(f"--set {key} conflicts with the value of {parent}.")
        try:
            group[name] = yaml.safe_load(text)
        except yaml.YAMLError:
            raise InputError(f"--set {key}: {text!r} is not YAML. Put it in quotes.") from None
    return options


def _check_placements(args: Any) -> None:
    from conceptlab.pipeline.snakemake.partitions import check_placement
    from conceptlab.pipeline.snakemake.slurm import list_profile_placements

    placements = sorted(list_profile_placements(args))
    if errors := [error for each in placements for error in check_placement(*each)]:
        raise InputError(" ".join(dict.fromkeys(errors)))


def _check_foreign_shards(plan: ShardPlan, may_overwrite: bool) -> list[Path]:
    if (paths := plan.list_foreign_shards()) and not may_overwrite:
        raise InputError(
            f"{plan.output_directory} has {len(paths)} shards, such as {paths[0].name}, that are "
            "damaged or were made from other files, settings, code or libraries. Name another "
            "--output, or replace them with --overwrite."
        )
    return paths


@contextmanager
def _lock_directory(plan: ShardPlan) -> Iterator[None]:
    lock = FileLock(plan.path.with_name("lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another command is writing to {plan.output_directory}.") from None
    except OSError as error:
        raise InputError(f"--output {plan.output_directory} cannot be written: {error}") from None
    try:
        yield
    finally:
        lock.release()


def _describe_work(plan: ShardPlan, row_count: int) -> str:
    pending_count = len(plan.list_pending_indices())
    return f"{row_count:,} rows in {plan.shard_count} shards, {pending_count} to annotate."


def _run_jobs(plan: ShardPlan, arguments: Sequence[str]) -> None:
    # A shard is written atomically and stores its key, so Snakemake's own records must not decide.
    options = ["--nolock", "--ignore-incomplete", "--rerun-triggers", "mtime", "--keep-going"]
    options += ["--configfile", str(plan.path), "--quiet", "rules"]
    process = subprocess.Popen([sys.executable, "-m", "snakemake", *options, *arguments])
    # Ctrl-C reaches Snakemake too, which needs time to cancel its cluster jobs.
    handlers = {
        signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
        signal.SIGTERM: signal.signal(
            signal.SIGTERM, lambda *_: process.send_signal(signal.SIGINT)
        ),
    }
    try:
        process.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if pending := plan.list_pending_indices():
        logs = [path for path in map(plan.get_log_path, pending) if path.is_file()]
        causes = (
            f" The log {path} ends with: {text.strip().splitlines()[-1]}"
            for path in logs
            if "Error" in (text := path.read_text(errors="replace"))
        )
        raise InputError(
            f"{len(pending)} of {plan.shard_count} shards are missing, and the same command "
            f"resumes with them.{next(causes, '')}"
        )


def _print_summary(plan: ShardPlan) -> None:
    from conceptlab.integrations.annotate_batches import create_annotator

    annotator, summary = create_annotator(plan.source, **plan.options), plan.read_summary()
    if records := summary.rejections.list_records():
        rows = [(f"{each['item']}: {each['cause']}", f"{each['dropped']:,}") for each in records]
        print(format_table(["Dropped", "Count"], rows))
    summary.check_failures(annotator.sets.max_failed_share)
    if message := summary.describe_missing_sets(annotator.language):
        print(f"Warning: {message}", file=sys.stderr)
    print(
        f"{summary.set_count:,} sets for {summary.row_count:,} rows are in {plan.output_directory}"
    )
