"""Time conceptlab beside its baselines, and print a Markdown table."""

import argparse
import os
from pathlib import Path

import torch
import transformers

from benchmarks import fine_tuning, grid, multiple_choice, post_training, probes, scoring, trainer
from benchmarks.harness import HEADER, compare

GROUPS = {
    "concept_loss": post_training.compare_concept_loss,
    "augmented": post_training.compare_augmentation,
    "ntp": post_training.compare_ntp,
    "trainer": trainer.compare_trainer,
    "fine_tuning": fine_tuning.compare_fine_tuning,
    "continuations": scoring.compare_continuations,
    "multiple_choice": multiple_choice.compare_multiple_choice,
    "gen_z": scoring.compare_gen_z,
    "conem": scoring.compare_conem,
    "probes": probes.compare_probes,
    "grid": grid.compare_grid,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory of config/cpu.yaml")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--tasks", nargs="+", choices=fine_tuning.TASKS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--scale", type=int, default=1, help="this many times the input")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1, help="draws the texts; 0 is for tuning")
    parser.add_argument(
        "--baseline-batch", type=int, help="in place of each baseline's best batch size"
    )
    args = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads would not survive a fork
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"{args.model}, {torch.get_num_threads()} threads\n\n{HEADER}", flush=True)
    for name in args.only:
        for comparison in GROUPS[name](args):
            print(compare(comparison, args.repeats), flush=True)


main()
