"""The naive computations that the scorer is compared with."""

import random

import torch

from conceptlab.components.spans import Span
from conceptlab.scoring.scorer import Scorer


def compute_token_log_probs(model, tokens):
    """One separate forward pass of the model's own. Entry i is for tokens[i + 1]."""
    ids = torch.tensor([tokens], device=model.device)
    return (
        model(input_ids=ids, use_cache=False)
        .logits[0, :-1]
        .float()
        .log_softmax(-1)
        .gather(1, ids[0, 1:, None])[:, 0]
    )


def tokenize_naively(tokenizer, text):
    return [tokenizer.bos_token_id, *tokenizer(text, add_special_tokens=False).input_ids]


def score_naively(model, tokenizer, context, continuation):
    own, whole = (
        tokenize_naively(tokenizer, context),
        tokenize_naively(tokenizer, context + continuation),
    )
    start = 1
    while start < min(len(own), len(whole)) and own[start] == whole[start]:
        start += 1
    return compute_token_log_probs(model, whole)[start - 1 :].sum()


def list_trainable(model):
    return [weight for weight in model.parameters() if weight.requires_grad]


def pop_gradients(model):
    gradients = torch.cat([w.grad.flatten() for w in list_trainable(model) if w.grad is not None])
    model.zero_grad()
    return gradients


def assert_close(actual, expected, tolerance=1e-3):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=1e-4)


def sample_spans(seed, count=14, longest=25):
    """Sequences that branch off one another, repeat, and end inside one another."""
    generator = random.Random(seed)
    sequences = [(0,)]
    for _ in range(count):
        parent = generator.choice(sequences)
        stem = parent[: generator.randint(1, len(parent))]
        sequences.append(
            stem + tuple(generator.choices(range(2, 9), k=generator.randint(0, longest)))
        )
    sequences.append(sequences[-1])
    return [Span(tokens, generator.randint(1, len(tokens))) for tokens in sequences]


def score_separately(model, spans):
    return torch.stack(
        [compute_token_log_probs(model, s.tokens)[s.start - 1 :].sum() for s in spans]
    )


def assert_equal_to_separate_passes(model, spans, budgets):
    weights = torch.linspace(-1, 2, len(spans), device=model.device) / len(spans)
    expected = score_separately(model, spans)
    (expected @ weights).backward()
    gradients = pop_gradients(model)
    for budget in budgets:
        scores = Scorer(model, budget).compute_log_probs(spans)
        assert_close(scores, expected)
        (scores @ weights).backward()
        assert_close(pop_gradients(model), gradients)
        read = [span_score.log_prob for span_score in Scorer(model, budget).score_spans(spans)]
        assert_close(expected.new_tensor(read), expected.detach())
