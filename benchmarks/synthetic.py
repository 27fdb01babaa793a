"""Models and texts that need no download."""

import random
from pathlib import Path

import pandas as pd
from transformers import GPT2Tokenizer

from benchmarks.fine_tuning import Task
from benchmarks.inputs import ROOT, load_encoder
from benchmarks.random_model import TINY, save_random_model
from conceptlab.config.training import FineTuning
from conceptlab.downstream.prompts import ALPACA, PromptEncoder, PromptTemplate

LABELS = ["entailment", "neutral", "contradiction"]
INSTRUCTION = "Decide how the hypothesis relates to the premise. Answer with one of: {labels}."
TEXT = " ".join(path.read_text() for path in sorted(ROOT.glob("examples/corpora/*.txt")))
WORDS = sorted({word for word in TEXT.split() if word.isalpha() and word.islower()})


def save_model(directory: Path) -> None:
    """Random weights, and a tokenizer in which most of `WORDS` are one token."""
    corpus = [TEXT, *[" ".join([ALPACA, INSTRUCTION]), *LABELS] * 10]
    tokenizer = GPT2Tokenizer().train_new_from_iterator(corpus, 2048, show_progress=False)
    save_random_model(directory, TINY, tokenizer)


def sample_texts(count: int, words: int) -> list[str]:
    """Their lengths vary by a quarter."""
    draw = random.Random(0)
    lengths = (draw.randint(words - words // 4, words + words // 4) for _ in range(count))
    return [" ".join(draw.choices(WORDS, k=length)) for length in lengths]


def create_task(
    directory: Path, words: int, settings: FineTuning, validation: int, test: int
) -> Task:
    splits = ["train"] * settings.steps * settings.batch_size
    splits += ["validation"] * validation + ["test"] * test
    columns = {
        "texts": [[text] for text in sample_texts(len(splits), words)],
        "label": random.Random(0).choices(LABELS, k=len(splits)),
        "split": splits,
    }
    template = PromptTemplate(INSTRUCTION, ["text"], LABELS, 10 * words)
    return Task(
        PromptEncoder(load_encoder(str(directory)), template), pd.DataFrame(columns), settings
    )
