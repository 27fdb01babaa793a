"""Our side of `benchmarks.gpu`: what a worker does, with each phase timed."""

import time

START_TIME = time.perf_counter()

import argparse
import json
import logging
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch

from conceptlab.config.training import FineTuning, Lora, PostTraining, Variant
from conceptlab.devices.selection import initialize_gpu
from conceptlab.downstream.classification import classify
from conceptlab.downstream.fine_tuning import fine_tune
from conceptlab.downstream.prompts import PromptEncoder, PromptTemplate
from conceptlab.files import flush_to_disk, hash_file
from conceptlab.modeling.adapters import ADAPTER_WEIGHTS_FILE, read_adapter, write_adapter
from conceptlab.modeling.loading import load_tokenizer
from conceptlab.modeling.sentences import Sentence, Target
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.resident_model import ResidentModel
from conceptlab.training.examples import build_examples
from conceptlab.training.metrics import reset_throughput, summarize_throughput
from conceptlab.training.trainer import Trainer, create_epoch_batches


class Timer:
    """Adds up the seconds of each phase. A nested phase is subtracted from the one around it."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()

    @contextmanager
    def measure(self, phase: str) -> Iterator[None]:
        start, nested = self._read_clock(), self.seconds.total()
        yield
        self.seconds[phase] += self._read_clock() - start - (self.seconds.total() - nested)

    def _read_clock(self) -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()


def run_job(
    base: ResidentModel, encoder: Encoder, name: str, job: Any, parent: Path
) -> dict[str, Any]:
    timer, result = Timer(), {}
    reset_throughput(base)
    validate = timer.measure("validate")(Trainer.validate)
    with (
        tempfile.TemporaryDirectory() as output,
        patch.object(Trainer, "validate", validate),
        timer.measure("set_up"),
    ):
        adapter = base.layout.create_adapter(Lora(), 0)
        if "rows" in job:
            frozen = [read_adapter(base.layout, parent)]
            rows = pd.DataFrame(job["rows"])
            prompts = PromptEncoder(encoder, PromptTemplate(**job["template"]))
            options: Any = {
                "config": FineTuning(**job["config"]),
                "checkpoint_directory": Path(output),
            }
            with timer.measure("train"):
                curve = fine_tune(
                    base.create_scorer(frozen, adapter), prompts, rows, seed=0, **options
                )
            with timer.measure("test"):
                texts = list(rows.texts[rows.split == "test"])
                answers = classify(base.create_scorer([*frozen, adapter]), prompts, texts)
            result["valid_answers"] = answers.prediction.notna().mean()
        else:
            config = PostTraining(**job["config"])
            sentences = [
                Sentence(text, [Target(*t) for t in targets]) for text, targets in job["sentences"]
            ]
            with timer.measure("encode"):
                examples = build_examples(encoder, sentences, Variant(objective=name))
            batches = create_epoch_batches(examples, config.batch_size, 1, 0)
            with timer.measure("train"):
                curve = Trainer(base.create_scorer([], adapter), batches, examples, config).train()
        write_adapter(base.layout, adapter, Path(output), "random")
        flush_to_disk(Path(output, ADAPTER_WEIGHTS_FILE))
        result["sha256"] = hash_file(Path(output, ADAPTER_WEIGHTS_FILE))[:12]
    phases = {"train": 0.0, "validate": 0.0, "test": 0.0}
    phases |= {p: seconds * job["scale"].get(p, 1) for p, seconds in timer.seconds.items()}
    # A sampled job's set-up is not part of its sample.
    seconds = timer.seconds.total() - (0 if "rows" in job else timer.seconds["set_up"])
    result |= summarize_throughput(base, seconds) | phases
    return result | {"total": sum(phases.values()), "first_loss": curve[0]["train_loss"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float)
    for name in ("workload", "model", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("only", nargs="*")
    args = parser.parse_args()
    logging.basicConfig()
    logging.getLogger("conceptlab").setLevel(logging.DEBUG)
    if torch.cuda.is_available():
        initialize_gpu()
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, (args.gigabytes or 1e9) * 1e9 / total))
    base = ResidentModel.load(args.model, "nf4", compile_on_gpu=True)
    encoder = Encoder(load_tokenizer(args.model))
    print(f"loaded after {time.perf_counter() - START_TIME:.1f} s", flush=True)
    base.create_scorer()
    result: dict[str, Any] = {"start_up": time.perf_counter() - START_TIME, "jobs": {}}
    print(f"{base.backend_description} after {result['start_up']:.1f} s", flush=True)
    jobs = json.loads((args.workload / "jobs.json").read_text())
    with tempfile.TemporaryDirectory() as parent:
        write_adapter(base.layout, base.layout.create_adapter(Lora(), 1), Path(parent), "random")
        for name in args.only or jobs:
            result["jobs"][name] = run_job(base, encoder, name, jobs[name], Path(parent))
            print(name, json.dumps(result["jobs"][name], default=float), flush=True)
    result["peak_gb"] = max(run["peak_memory_gb"] for run in result["jobs"].values())
    result["device"] = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    args.output.write_text(json.dumps(result | {"backend": base.backend_description}))


if __name__ == "__main__":
    main()
