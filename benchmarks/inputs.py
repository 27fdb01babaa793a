"""Seeded samples of the data directory that config/cpu.yaml reads."""

import random
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import yaml

import conceptlab
from conceptlab.components.spans import Span
from conceptlab.concepts.set_files import read_entries
from conceptlab.config.data import LabelledData, Sentences
from conceptlab.config.study import Study, load_study
from conceptlab.config.training import Lora
from conceptlab.data.tasks import prepare_task
from conceptlab.modeling.loading import load_model, load_tokenizer
from conceptlab.modeling.lora import Adapter
from conceptlab.modeling.sentences import Sentence, attach_sets
from conceptlab.modeling.tokenization import Encoder
from conceptlab.pipeline.configuration import read_config
from conceptlab.scoring.prefix_tree import build_tree
from conceptlab.scoring.resident_model import ResidentModel

ROOT = Path(__file__).parents[1]
DOMAINS = {"YouTube": "youtube", "arXiv": "arxiv"}  # short and long sentences


def load_cpu_study() -> Study:
    return load_study(read_config(yaml.safe_load((ROOT / "config/cpu.yaml").read_text())))


def sample_sentences(args: Namespace, domain: str, count: int) -> list[Sentence]:
    """Sentences with the file's sets, at the default set size and length limit."""
    path = args.data / "concept_sets" / f"{domain}.jsonl"
    targets = pd.DataFrame(list(read_entries(path)), columns=["sentence", "start", "end"])
    usable = {text for text in targets.sentence if len(text.split()) <= Sentences().max_words}
    drawn = random.Random(args.seed).sample(sorted(usable), count)
    sets = conceptlab.concept_sets(targets, "file", path=path)
    spans = pd.DataFrame({"domain": domain, "sentence": drawn})
    return attach_sets(spans, [sets.assign(domain=domain)])


def read_labelled_rows(args: Namespace, entry: LabelledData, **sizes: int) -> pd.DataFrame:
    files = {split: [args.data / path] for split, path in entry.files.items()}
    return prepare_task(entry, files, sizes, args.seed)[0]


def load_encoder(model: str) -> Encoder:
    return Encoder(load_tokenizer(model))


def warm_up(model: Any) -> Any:
    """Weights are read from the disk at their first use, which is not the work."""
    with torch.no_grad():
        model(input_ids=torch.ones(1, 2, dtype=torch.long, device=model.device))
    return model


def load_warm_model(name: str, quantization: str = "none") -> Any:
    return warm_up(load_model(name, quantization))


def load_trainable(name: str, config: Lora) -> tuple[ResidentModel, Adapter]:
    import bitsandbytes  # noqa: F401  # PEFT imports it while a baseline is set up, also untimed

    base = ResidentModel(load_warm_model(name))
    return base, base.layout.create_adapter(config, 0)


def count_nodes(spans: Iterable[Span]) -> int:
    return len(build_tree(list(spans)).token)


def count_tokens(spans: Iterable[Span]) -> int:
    return sum(len(span.tokens) - 1 for span in spans)
