"""Scoring without gradients. Our side's time includes tokenizing."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

import conceptlab
from benchmarks import baselines, inputs
from benchmarks.harness import Comparison, Work
from conceptlab.conem.classification import (
    build_concept_spans,
    get_truncated_texts,
    score_with_concepts,
    score_with_gen_z,
)
from conceptlab.conem.embeddings import ConceptTable, LabelPrompts
from conceptlab.config.conem import DatasetRows
from conceptlab.scoring.scorer import Scorer

# For short and long texts: how many to score, and the baseline's batch size.
GEN_Z = {"movie_reviews": (3, 8), "yelp_reviews": (1, 8)}
CONEM = {"movie_reviews": (24, 4), "yelp_reviews": (6, 2)}
SENTENCES = 8


def compare_continuations(args: Namespace) -> Iterator[Comparison]:
    encoder = inputs.load_encoder(args.model)

    def prepare_ours(pairs: Sequence[tuple[str, str]]) -> Work:
        model = inputs.load_warm_model(args.model)
        return torch.no_grad()(lambda: conceptlab.score(model, encoder.tokenizer, pairs).tolist())

    def prepare_baseline(pairs: Sequence[tuple[str, str]]) -> Work:
        model = inputs.warm_up(baselines.load_model(args.model))
        harness = HFLM(model, tokenizer=encoder.tokenizer, batch_size=args.baseline_batch or 16)
        start = encoder.decode([encoder.start_token])
        requests = [Instance("loglikelihood", {}, (start + c, rest), 0) for c, rest in pairs]
        return lambda: [score for score, _ in harness.loglikelihood(requests, disable_tqdm=True)]

    for title, domain in inputs.DOMAINS.items():
        # Each member with the word after it, so that every continuation has several tokens.
        pairs = [
            (text[: t.start - 1], " ".join(["", word, *text[t.end :].split()[:1]]))
            for text, targets in inputs.sample_sentences(args, domain, SENTENCES * args.scale)
            for t in targets
            for word in (text[t.start : t.end], *t.substitutes)
            if text[: t.start].endswith(" ") and text[t.end :].startswith(" ")
        ]
        spans = encoder.encode_continuations(pairs)
        named = "Continuations", f"{len(pairs)} in {title} sentences", "lm-evaluation-harness"
        token_ratio = inputs.count_tokens(spans) / inputs.count_nodes(spans)
        yield Comparison(
            *named,
            partial(prepare_ours, pairs),
            partial(prepare_baseline, pairs),
            token_ratio=token_ratio,
        )


class ClassificationBenchmark:
    """Both of CONEM's classifiers on one data set."""

    def __init__(self, args: Namespace, name: str, batch: int) -> None:
        study = inputs.load_cpu_study()
        self._name, self._conem, self._entry = name, study.conem, study.catalog.datasets[name]
        self._model, self._batch = study.conem.model.name, args.baseline_batch or batch
        self._encoder = inputs.load_encoder(self._model)
        rows = inputs.read_labelled_rows(args, self._entry, validation=1, test=1)
        self._rows = rows[rows.split == "train"]

    def _sample_texts(self, count: int) -> list[str]:
        rows = self._rows.sample(count, random_state=0)
        return get_truncated_texts(self._encoder, rows, DatasetRows().max_tokens)

    def compare_gen_z(self, count: int) -> Comparison:
        entry, texts, templates = self._entry, self._sample_texts(count), self._conem.descriptions
        spans = self._encoder.encode_continuations(
            [
                (template.format(kind=entry.kind, label=label), f' "{text}"')
                for text in texts
                for label in entry.labels
                for template in templates
            ]
        )

        def prepare_ours() -> Work:
            scorer = Scorer(inputs.load_warm_model(self._model))
            arguments = self._encoder, templates, entry.kind, entry.labels, texts
            return lambda: score_with_gen_z(scorer, *arguments).flatten().tolist()

        def prepare_baseline() -> Work:
            score = partial(
                baselines.score_rows,
                inputs.warm_up(baselines.load_model(self._model)),
                spans,
                self._batch,
            )
            return lambda: torch.tensor(score()).view(-1, len(templates)).logsumexp(1).tolist()

        return self._build_comparison("Gen-Z", count, prepare_ours, prepare_baseline, spans)

    def compare_conem(self, count: int) -> Comparison:
        texts, encoder = self._sample_texts(count), self._encoder
        prompts = LabelPrompts.from_entry({**self._entry.model_dump(), "slots": self._conem.slots})
        names = sorted({concept for slots in prompts.slots for slot in slots for concept in slot})
        # Concept i is a copy of the token i, which the baseline can then be given in its place.
        layout = ConceptTable({name: torch.zeros(1, 1) for name in names}, "concatenation")
        spans = [
            span for row in build_concept_spans(encoder, layout, prompts, texts) for span in row
        ]
        rows = [([max(token, -1 - token) for token in tokens], start) for tokens, start in spans]

        def prepare_ours() -> Work:
            model = inputs.load_warm_model(self._model)
            weights = model.get_input_embeddings().weight[: len(names), None]
            table = ConceptTable(dict(zip(names, weights, strict=True)), "concatenation")
            scorer = Scorer(model, extra_inputs=table)
            return lambda: (
                score_with_concepts(scorer, encoder, table, prompts, texts).flatten().tolist()
            )

        def prepare_baseline() -> Work:
            return partial(
                baselines.score_rows,
                inputs.warm_up(baselines.load_model(self._model)),
                rows,
                self._batch,
            )

        return self._build_comparison(
            "CONEM classification", count, prepare_ours, prepare_baseline, spans
        )

    def _build_comparison(
        self, work: str, count: int, prepare_ours: Any, prepare_baseline: Any, spans: Any
    ) -> Comparison:
        named = work, f"{count} of `{self._name}`", "Padded batches"
        return Comparison(
            *named,
            prepare_ours,
            prepare_baseline,
            token_ratio=inputs.count_tokens(spans) / inputs.count_nodes(spans),
        )


def compare_gen_z(args: Namespace) -> Iterator[Comparison]:
    for name, (count, batch) in GEN_Z.items():
        yield ClassificationBenchmark(args, name, batch).compare_gen_z(count * args.scale)


def compare_conem(args: Namespace) -> Iterator[Comparison]:
    for name, (count, batch) in CONEM.items():
        yield ClassificationBenchmark(args, name, batch).compare_conem(count * args.scale)
