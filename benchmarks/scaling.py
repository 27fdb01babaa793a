"""Each stage at its usual size and at ten times that: `python -m benchmarks.scaling`.

The model is tiny, so that whatever grows faster than the tree is not hidden by its matmuls.
"""

import os
import random
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import transformers

import conceptlab
from benchmarks import inputs, synthetic
from benchmarks.harness import Work, format_header, format_row, measure, run_in_child
from benchmarks.post_training import list_spans
from conceptlab.config.training import FineTuning, Lora, PostTraining, Variant
from conceptlab.downstream.classification import classify
from conceptlab.downstream.fine_tuning import fine_tune
from conceptlab.evaluation.perplexity import score_sentences
from conceptlab.modeling.sentences import Sentence, Target
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.examples import build_examples
from conceptlab.training.post_training import post_train

WORDS_PER_SENTENCE, WORDS_PER_TARGET = 16, 5
Sized = tuple[Work, int]
"""The work, and its tree nodes or words."""


def create_sentences(count: int, members: int = 8) -> list[Sentence]:
    draw = partial(random.Random(0).sample, synthetic.WORDS, members - 1)
    return [
        Sentence(
            text,
            [Target(*w.span(), draw()) for w in [*re.finditer(r"\w+", text)][2::WORDS_PER_TARGET]],
        )
        for text in synthetic.sample_texts(count, WORDS_PER_SENTENCE)
    ]


def create_trainable_scorer(directory: Path) -> Scorer:
    base, adapter = inputs.load_trainable(str(directory), Lora())
    return base.create_scorer([], adapter)


def prepare_tagging(directory: Path, count: int) -> Sized:
    def work(texts: list[str]) -> None:
        conceptlab.concept_sets(conceptlab.find_targets(texts), "wordnet")

    work(["The tagger and the dictionary load once."])
    return partial(
        work, synthetic.sample_texts(count, WORDS_PER_SENTENCE)
    ), count * WORDS_PER_SENTENCE


def prepare_post_training(directory: Path, objective: str, sentences: list[Sentence]) -> Sized:
    encoder, variant = inputs.load_encoder(str(directory)), Variant(objective=objective)
    work = partial(
        post_train, create_trainable_scorer(directory), encoder, sentences, sentences[:1]
    )
    settings = PostTraining(epochs=1)
    steps = (sentences[first : first + 16] for first in range(0, len(sentences), 16))
    nodes = sum(
        inputs.count_nodes(list_spans(build_examples(encoder, step, variant))) for step in steps
    )
    return partial(work, variant=variant, config=settings, seed=0), nodes


def prepare_perplexity(directory: Path, count: int) -> Sized:
    encoder, sentences = inputs.load_encoder(str(directory)), create_sentences(count)
    nodes = inputs.count_nodes(
        list_spans(build_examples(encoder, sentences, Variant(objective="concept_loss")))
    )
    scorer, texts = (
        Scorer(inputs.load_warm_model(str(directory))),
        [sentence.text for sentence in sentences],
    )
    return partial(score_sentences, scorer, encoder, texts, {"random": sentences}), nodes


def prepare_fine_tuning(directory: Path, words: int) -> Sized:
    task = synthetic.create_task(directory, words, FineTuning(steps=2, optimizer="adamw"), 1, 1)
    work = partial(fine_tune, create_trainable_scorer(directory), task.prompt_encoder, task.rows)
    return partial(work, config=task.settings, seed=0), sum(
        map(inputs.count_nodes, task.encode_steps())
    )


def prepare_testing(directory: Path, count: int) -> Sized:
    task = synthetic.create_task(directory, 24, FineTuning(steps=30, learning_rate=0.02), 1, count)
    scorer, rows = create_trainable_scorer(directory), task.get_split("test")
    fine_tune(scorer, task.prompt_encoder, task.rows, config=task.settings, seed=0)
    work = partial(classify, scorer, task.prompt_encoder, [*map(list, rows.texts)])
    return work, inputs.count_nodes(task.encode_rows(rows))


STAGES: list[tuple[str, str, int, Callable[[Path, int], Sized]]] = [
    ("Nouns and WordNet sets", "sentences", 2000, prepare_tagging),
    (
        "Concept loss",
        "sentences",
        2000,
        lambda f, n: prepare_post_training(f, "concept_loss", create_sentences(n)),
    ),
    (
        "Concept loss",
        "members",
        8,
        lambda f, n: prepare_post_training(f, "concept_loss", create_sentences(320, n)),
    ),
    (
        "Augmented training",
        "members",
        8,
        lambda f, n: prepare_post_training(f, "augment", create_sentences(64, n)),
    ),
    ("Perplexity", "sentences", 250, prepare_perplexity),
    ("Fine-tuning", "words a text", 320, prepare_fine_tuning),
    ("Testing", "rows", 2000, prepare_testing),
]


def prepare_stage(stage: Callable[[Path, int], Sized], directory: Path, size: int) -> Work:
    work, units = stage(directory, size)
    return lambda: (work(), units)[1]


def main() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    transformers.logging.disable_progress_bar()
    print(format_header("Stage", "Size", "Nodes or words", "Seconds", "Time a node", "Peak GB"))
    with tempfile.TemporaryDirectory() as name:
        run_in_child(partial(synthetic.save_model, Path(name)))
        for title, unit, size, stage in STAGES:
            small, large = (
                measure(partial(prepare_stage, stage, Path(name), size * n)) for n in (1, 10)
            )
            row = format_row(
                title,
                f"{size:,} to {10 * size:,} {unit}",
                f"{small.result:,} to {large.result:,}",
                f"{small.seconds:.1f} to {large.seconds:.1f}",
                f"{large.seconds / large.result / (small.seconds / small.result):.2f} times",
                f"{small.peak_bytes / 1e9:.2f} to {large.peak_bytes / 1e9:.2f}",
            )
            print(row, flush=True)


if __name__ == "__main__":
    main()
