"""A step of each objective, optimizer included. Tokenizing is outside the timing."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from benchmarks import baselines, inputs
from benchmarks.harness import Comparison, Work
from conceptlab.components.spans import Span
from conceptlab.components.terms import Term
from conceptlab.config.training import PostTraining, Variant
from conceptlab.modeling.encoded_text import encode_targets
from conceptlab.modeling.sentences import Sentence
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.examples import build_examples
from conceptlab.training.trainer import Example, Trainer, run_forward_backward

SETTINGS = PostTraining()
CONCEPT_SENTENCES, AUGMENTED_SENTENCES = 8, 2
WeightedRow = tuple[Sequence[int], Sequence[float]]


def list_spans(batch: Sequence[Example]) -> list[Span]:
    return [span for example in batch for term in example.terms for span in term.spans]


def build_synonym_rows(encoder: Encoder, sentences: Sequence[Sentence]) -> list[WeightedRow]:
    """A row for each substitute, and one for the sentence, which also serves its own words."""
    rows: list[WeightedRow] = []
    for sentence in sentences:
        whole, targets = encode_targets(encoder, sentence)
        weights = [1.0] * len(whole.tokens)
        for own, *others in targets:
            fraction = 1 / (1 + len(others))
            weights[own.start : len(own.tokens)] = [fraction] * own.length
            rows += [(s.tokens, [0.0] * s.start + [fraction] * s.length) for s in others]
        rows.append((whole.tokens, weights))
    return rows


def compute_padded_loss(
    model: Any, rows: Sequence[WeightedRow], size: int, count: int
) -> torch.Tensor:
    total = torch.zeros((), device=model.device)
    for batch in baselines.batch_by_length([tokens for tokens, _ in rows], size):
        tokens, weights = zip(*(rows[index] for index in batch), strict=True)
        loss = -baselines.compute_weighted_log_probs(model, tokens, weights).sum() / count
        loss.backward()
        total += loss.detach()
    return total


def prepare_step(name: str, backward: Any) -> Work:
    """Its result is the loss, and each matrix's gradient norm."""
    model = baselines.add_lora(inputs.load_warm_model(name))
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, fused=True)

    def work() -> list[float]:
        loss = backward(model)
        optimizer.step()
        return torch.stack([loss, *(weight.grad.norm() for weight in weights)]).tolist()

    return work


def compute_tree_loss(batch: Sequence[Example], model: Any) -> torch.Tensor:
    return run_forward_backward(Scorer(model), batch)


def compare_concept_loss(args: Namespace) -> Iterator[Comparison]:
    encoder = inputs.load_encoder(args.model)
    for title, domain in inputs.DOMAINS.items():
        sentences = inputs.sample_sentences(args, domain, CONCEPT_SENTENCES * args.scale)
        batch = build_examples(encoder, sentences, Variant(objective="concept_loss"))
        plain = build_examples(encoder, sentences, Variant(objective="ntp"))
        rows, count = build_synonym_rows(encoder, sentences), sum(e.token_count for e in batch)
        nodes = inputs.count_nodes(list_spans(batch))
        named = "Concept loss", f"{len(sentences)} {title} sentences"
        prepare_ours = partial(prepare_step, args.model, partial(compute_tree_loss, batch))
        padded = partial(
            compute_padded_loss, rows=rows, size=args.baseline_batch or 16, count=count
        )
        prepare_baseline = partial(prepare_step, args.model, padded)
        token_ratio = sum(len(tokens) - 1 for tokens, _ in rows) / nodes
        yield Comparison(
            *named, "Padded PEFT", prepare_ours, prepare_baseline, token_ratio=token_ratio
        )
        prepare_baseline = partial(prepare_step, args.model, partial(compute_tree_loss, plain))
        token_ratio = inputs.count_nodes(list_spans(plain)) / nodes
        yield Comparison(*named, "Our `ntp`", prepare_ours, prepare_baseline, None, token_ratio)


def list_losses(curve: Sequence[dict[str, Any]]) -> list[float]:
    return [*(point["train_loss"] for point in curve), curve[-1]["validation_loss"]]


def build_unweighted_examples(spans: Sequence[Span]) -> list[Example]:
    """As TRL weighs rows. The weights change no work."""
    return [Example([Term([span])], span.length) for span in spans]


def compare_with_trl(
    args: Namespace, work: str, data: str, steps: Sequence[Sequence[Span]], batch_size: int
) -> Comparison:
    validation = steps[0][:1]  # its loss shows that both sides made the same update

    def prepare_ours() -> Work:
        base, adapter = inputs.load_trainable(args.model, SETTINGS.lora)
        scorer = base.create_scorer([], adapter)
        batches = [build_unweighted_examples(step) for step in steps]
        return lambda: list_losses(
            Trainer(scorer, batches, build_unweighted_examples(validation), SETTINGS).train()
        )

    def prepare_baseline() -> Work:
        model = baselines.add_lora(inputs.warm_up(baselines.load_model(args.model)))
        tokenizer = inputs.load_encoder(args.model).tokenizer
        settings = SETTINGS.model_dump(), args.baseline_batch or batch_size
        return partial(
            baselines.train,
            baselines.create_trainer(model, tokenizer, steps, validation, *settings),
        )

    token_ratio = sum(map(inputs.count_tokens, steps)) / sum(map(inputs.count_nodes, steps))
    return Comparison(work, data, "TRL", prepare_ours, prepare_baseline, token_ratio=token_ratio)


def compare_augmentation(args: Namespace) -> Iterator[Comparison]:
    encoder = inputs.load_encoder(args.model)
    for title, domain in inputs.DOMAINS.items():
        sentences = inputs.sample_sentences(args, domain, AUGMENTED_SENTENCES * args.scale)
        spans = list_spans(build_examples(encoder, sentences, Variant(objective="augment")))
        data = f"{len(spans)} copies of {len(sentences)} {title} sentences"
        yield compare_with_trl(args, "Augmented training", data, [spans], 8)


def compare_ntp(args: Namespace) -> Iterator[Comparison]:
    encoder, size = inputs.load_encoder(args.model), SETTINGS.batch_size
    for title, domain in inputs.DOMAINS.items():
        sentences = inputs.sample_sentences(args, domain, size * args.scale)
        spans = list_spans(build_examples(encoder, sentences, Variant(objective="ntp")))
        steps = [spans[first : first + size] for first in range(0, len(spans), size)]
        yield compare_with_trl(args, "NTP training", f"{len(spans)} {title} sentences", steps, 4)
