"""The comparison of conceptlab's flat adapters with PEFT's."""

import copy

import torch

from conceptlab.components.terms import Term
from conceptlab.config.training import Lora
from conceptlab.modeling.adapters import write_adapter
from helpers.model_fixtures import create_random_adapter, load_peft_stack
from helpers.reference import assert_close, list_trainable, pop_gradients, score_separately


def create_stack(base, directory, ranks=(4, 8), seed=0):
    """Return random adapters for `base`, and a copy of its model to which PEFT applies them."""
    configs = [Lora(rank=rank, alpha=12) for rank in ranks]
    adapters = [create_random_adapter(base.layout, c, seed + i) for i, c in enumerate(configs)]
    directories = [directory / f"adapter{index}" for index in range(len(adapters))]
    for adapter, path in zip(adapters, directories, strict=True):
        write_adapter(base.layout, adapter, path, "tiny")
    return adapters, load_peft_stack(copy.deepcopy(base.model), directories)


def differentiate_scorer(scorer, spans):
    """Return the scores of `spans`, and the gradient of their mean by the training path."""
    (parameter,) = scorer.get_trainable_parameters()
    for loss in scorer.iter_losses([Term(spans, -1 / len(spans))], is_backward_next=True):
        loss.backward()
    gradient, parameter.grad = parameter.grad, None
    scores = [score.log_prob for score in scorer.score_spans(spans)]
    return torch.tensor(scores, device=gradient.device), gradient.flatten()


def differentiate_separately(model, spans):
    for parameter in list_trainable(model):
        parameter.grad = torch.zeros_like(parameter)  # some layers are not on the loss's path
    scores = score_separately(model, spans)
    scores.mean().backward()
    return scores.detach(), pop_gradients(model)


def compute_relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def assert_equal_to_peft(scorer, reference, spans):
    scores, gradient = differentiate_scorer(scorer, spans)
    expected_scores, expected_gradient = differentiate_separately(reference, spans)
    assert_close(scores, expected_scores, 2e-3)
    assert compute_relative_error(gradient, expected_gradient) < 2e-3
