"""Annotated rows, and one recorded step of a trainer."""

import re

import datasets
import torch
import transformers
from torch.distributed.tensor import DTensor

import conceptlab
from conceptlab.config.training import Lora
from helpers.chat import create_messages
from helpers.model_fixtures import (
    add_peft_lora,
    create_tiny_model,
    randomize_adapters,
    read_example_lines,
)

LINES = read_example_lines("science")
SUBSTITUTES = ["sign", "modus operandi"]


def add_concepts(row):
    """Every word of seven or more letters, after a space, is a target."""
    concepts = []
    for field, value in row.items():
        is_text = isinstance(value, str)
        texts = {-1: value} if is_text else dict(enumerate(each["content"] for each in value))
        concepts += [
            {
                "field": field,
                "message": index,
                "start": match.start(),
                "end": match.end(),
                "members": [match[0], *SUBSTITUTES],
                "weights": [2.0, 1.0, 1.0] if len(match[0]) % 2 else [],
            }
            for index, text in texts.items()
            for match in re.finditer(r"(?<= )[a-z]{7,}", text)
        ]
    return row | {"concepts": concepts}


def create_rows(kind, count=4):
    """Rows differ in length, and the longest texts take the causal attention kernel."""
    rows = []
    for index in range(count):
        first, second, third = LINES[3 * index : 3 * index + 3]
        long = " ".join(LINES[20 + index : 21 + index + 2 * (index % 3)])
        messages = create_messages(first, second, third, long)
        row = {
            "text": {"text": long},
            "completion": {"prompt": first, "completion": f" {long}"},
            "messages": {"messages": messages},
            "chat_completion": {"prompt": messages[:3], "completion": messages[3:]},
        }[kind]
        rows.append(add_concepts(row))
    return rows


def create_model(has_adapter=True, **options):
    model = create_tiny_model(**options)
    return randomize_adapters(add_peft_lora(model, Lora(), seed=0)) if has_adapter else model


def create_arguments(directory, arguments_type=transformers.TrainingArguments, **options):
    defaults = {
        "per_device_train_batch_size": 4,
        "max_steps": 1,
        "learning_rate": 0.01,
        "optim": "sgd",
        "max_grad_norm": 0,
        "train_sampling_strategy": "sequential",
        "activation_checkpointing": False,
        "bf16": False,
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "disable_tqdm": True,
    }
    return arguments_type(str(directory), **defaults | options)


def create_trainer(model, tokenizer, rows, arguments, **options):
    dataset = datasets.Dataset.from_list(rows) if isinstance(rows, list) else rows
    return conceptlab.ConceptTrainer(
        model, arguments, train_dataset=dataset, processing_class=tokenizer, **options
    )


def flatten_tensors(tensors):
    whole = (each.full_tensor() if isinstance(each, DTensor) else each for each in tensors)
    return torch.cat([each.detach().flatten() for each in whole])


class GradientRecorder(transformers.TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.gradient = flatten_tensors(w.grad for w in model.parameters() if w.requires_grad)


def run_steps(trainer, **options):
    """Return each step's loss, and the last step's gradient."""
    trainer.add_callback(recorder := GradientRecorder())
    trainer.train(**options)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return torch.tensor(losses), recorder.gradient


def assert_same_steps(actual, expected):
    torch.testing.assert_close(actual[0], expected[0], rtol=2e-5, atol=0)
    assert (actual[1] - expected[1]).norm() < 1e-4 * expected[1].norm()


def build_kl_terms(text: conceptlab.EncodedText, *, beta: float = 0.5):
    """Has each kind of term, and reads the training set."""

    def compute_kl(p):
        return (p.base_log_probs.exp() * (p.base_log_probs - p.log_probs)).sum(-1)

    negatives = text.random.choices(text.training_set.words, k=2)
    return [
        conceptlab.Term([text.span]),
        conceptlab.DistributionTerm(text.span, compute_kl, beta, uses_base=True),
        *(
            conceptlab.Term(target.encode_words(negatives), -0.1, lambda s: s.logsumexp(0))
            for target in text.targets
        ),
    ]
