"""`conceptlab run`."""

import os
import sys

import typer

from conceptlab.cli.planning import build_snakemake_arguments


def run_workflow(context: typer.Context) -> None:
    """Run the study of the nearest conceptlab.yaml.

    Takes Snakemake's arguments, such as --cores 2, --profile slurm, --dry-run and targets.
    --config also takes dotted keys: --config post_training.learning_rate=0.001
    """
    arguments = build_snakemake_arguments(context.args)
    os.execv(sys.executable, [sys.executable, "-m", "snakemake", *arguments])
