"""Objectives on whole distributions and their naive losses. As a script, one of two ranks."""

import torch

from conceptlab import DistributionTerm, Span, Term
from conceptlab.config.training import Lora
from conceptlab.devices.distributed import join_process_group
from conceptlab.scoring.resident_model import ResidentModel
from conceptlab.training.trainer import Example, run_forward_backward


def compute_smoothed_loss(predictions):
    log_probs = predictions.log_probs
    return -0.9 * log_probs.gather(1, predictions.tokens[:, None])[:, 0] - 0.1 * log_probs.mean(1)


def compute_kl_to_base(predictions):
    base = predictions.base_log_probs
    return (base.exp() * (base - predictions.log_probs)).sum(1)


def sample_terms(seed):
    """Return terms of every kind, on spans that share prefixes. Some have no scored token."""
    generator = torch.Generator().manual_seed(seed)
    terms = []
    for index in range(9):
        tokens = (1, *torch.randint(2, 5, (4 + index,), generator=generator).tolist())
        span = Span(tokens, len(tokens) if index == 4 else 1 + index % 4)
        choices = [
            Term([span], 0.5),
            DistributionTerm(span, compute_kl_to_base, 2.0, uses_base=True),
            DistributionTerm(span, compute_smoothed_loss, 0.7),
        ]
        terms.append(choices[index % 3])
    return terms


def compute_naive_loss(model, base, terms):
    """Run each span through `model` and `base`, and use PyTorch's own losses."""
    total = 0
    for term in terms:
        ((tokens, start),) = term.spans
        inputs = torch.tensor([tokens])
        logits, labels = model(inputs).logits[0, start - 1 : -1], inputs[0, start:]
        if isinstance(term, DistributionTerm) and term.uses_base:
            target = base(inputs).logits[0, start - 1 : -1].detach().softmax(-1)
            loss = torch.nn.functional.kl_div(logits.log_softmax(-1), target, reduction="sum")
        else:
            smoothing = 0.1 if isinstance(term, DistributionTerm) else 0.0
            loss = torch.nn.functional.cross_entropy(
                logits, labels, reduction="sum", label_smoothing=smoothing
            )
        total = total + term.weight * loss
    return total


def compute_adapter_gradient(base, terms, token_budget):
    """Return the loss and gradient of a seeded, non-zero adapter, summed over the ranks."""
    adapter = base.layout.create_adapter(Lora(rank=4), seed=0)
    adapter.weights.data.normal_(std=0.1, generator=torch.Generator().manual_seed(0))
    scorer = base.create_scorer(trainable=adapter, token_budget=token_budget)
    loss = run_forward_backward(scorer, [Example(terms, 1)])
    return loss, base.group.reduce_sum(adapter.weights.grad)


if __name__ == "__main__":
    from helpers.model_fixtures import create_tiny_model

    single, sharded = (
        ResidentModel(create_tiny_model().requires_grad_(False), **options)
        for options in ({}, {"group": join_process_group()})
    )
    for budget in (1, 20, 1000):  # with one pack, a rank is idle
        torch.testing.assert_close(
            compute_adapter_gradient(sharded, sample_terms(0), budget),
            compute_adapter_gradient(single, sample_terms(0), budget),
            rtol=1e-4,
            atol=1e-4,
        )
    torch.distributed.destroy_process_group()
