"""`ConceptTrainer` with the concept loss, beside `SFTTrainer` with the next-token loss.

Both train one step of the same LoRA on the same texts. TRL tokenizes before the timing, and our
side encodes its texts and members inside it.
"""

import json
import random
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from datasets import Dataset, disable_progress_bars
from transformers import AutoTokenizer, PrinterCallback
from trl import SFTConfig, SFTTrainer

import conceptlab
from benchmarks import baselines, inputs
from benchmarks.harness import Comparison, Work, run_in_child

ABSTRACT_COUNT, DOCUMENT_TOKENS, PACKED_ROW_TOKENS = 8, 2000, 512
# A target and three substitutes.
SOURCE_OPTIONS = {"max_members": 4}


def read_abstracts(args: Namespace) -> list[str]:
    lines = (args.data / "corpora" / "arxiv_extra.jsonl").read_text(encoding="utf-8").splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    random.Random(args.seed).shuffle(texts)
    return texts


def join_documents(texts: Sequence[str], tokenizer: Any, count: int) -> list[str]:
    """Return `count` documents of abstracts, each cut to `DOCUMENT_TOKENS` with its EOS."""
    remaining, documents = iter(texts), []
    for _ in range(count):
        text = next(remaining)
        while len(tokens := tokenizer.encode(text)) < DOCUMENT_TOKENS:
            text += "\n\n" + next(remaining)
        documents.append(tokenizer.decode(tokens[: DOCUMENT_TOKENS - 1]))
    return documents


def annotate_texts(texts: Sequence[str]) -> list[dict[str, Any]]:
    disable_progress_bars()
    dataset = Dataset.from_dict({"text": texts})
    return conceptlab.annotate(dataset, "wordnet", **SOURCE_OPTIONS).to_list()


def prepare_training(
    trainer_type: Any, name: str, rows: list[dict[str, Any]], batch_size: int, **options: Any
) -> Work:
    """One step on all of `rows`, in batches of `batch_size`. The work returns its loss."""
    disable_progress_bars()
    has_gpu = torch.cuda.is_available()
    config = SFTConfig(
        output_dir=tempfile.gettempdir(),
        per_device_train_batch_size=batch_size,
        gradient_accumulation_steps=-(-len(rows) // batch_size),
        num_train_epochs=1,
        activation_checkpointing=False,
        save_strategy="no",
        bf16=has_gpu,
        use_cpu=not has_gpu,
        disable_tqdm=True,
        **{"max_length": None} | options,
    )
    trainer = trainer_type(
        baselines.add_lora(inputs.warm_up(baselines.load_model(name))),
        config,
        train_dataset=Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(name),
    )
    trainer.remove_callback(PrinterCallback)
    return lambda: trainer.train().training_loss


def compare_trainer(args: Namespace) -> Iterator[Comparison]:
    """On a CPU, each side gets one row a batch, so TRL computes on no padding, packed or not."""
    texts, tokenizer = read_abstracts(args), AutoTokenizer.from_pretrained(args.model)
    abstracts = texts[: ABSTRACT_COUNT * args.scale]
    documents = join_documents(texts, tokenizer, args.scale)
    size = args.baseline_batch or 1
    padded = {"batch_size": size, "train_sampling_strategy": "group_by_length"}
    packed = {"batch_size": size, "packing": True, "max_length": PACKED_ROW_TOKENS}
    for data, sample, settings in [
        (f"{len(abstracts)} arXiv abstracts", abstracts, {"TRL": padded, "TRL, packing": packed}),
        (f"{len(documents)} x {DOCUMENT_TOKENS:,} tokens", documents, {"TRL": {"batch_size": 1}}),
    ]:
        rows = run_in_child(partial(annotate_texts, sample))
        ours = partial(prepare_training, conceptlab.ConceptTrainer, args.model, rows, size)
        plain = [{"text": text} for text in sample]
        for title, options in settings.items():
            theirs = partial(prepare_training, SFTTrainer, args.model, plain, **options)
            yield Comparison("`ConceptTrainer`", data, f"{title}, NTP", ours, theirs, None)
