import itertools
import os
import signal

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from conceptlab.components.terms import Term
from conceptlab.config.training import Lora, Optimization
from conceptlab.errors import InputError
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.trainer import Example, Trainer, sample_batch_indices
from helpers.model_fixtures import add_peft_lora, create_tiny_model, randomize_adapters
from helpers.reference import assert_close, list_trainable, score_separately
from helpers.training import InterruptedBatches, raise_interrupt, sample_batches


def train(*args):
    return Trainer(*args).train()


def create_model():
    return randomize_adapters(add_peft_lora(create_tiny_model(), Lora(), seed=0))


def flatten_weights(model):
    return torch.cat([weight.detach().flatten() for weight in list_trainable(model)])


def compute_naive_loss(model, batch):
    terms = [term for example in batch for term in example.terms]
    total = sum(-term.weight * score_separately(model, term.spans).sum() for term in terms)
    return total / sum(example.token_count for example in batch)


@pytest.mark.parametrize("budget", [1, 30, 10_000])
def test_the_training_step_equals_a_naive_loop(budget):
    batches, rate = sample_batches(3), 1e-3
    model, naive = create_model(), create_model()
    seen = []
    settings = Optimization(learning_rate=rate, schedule="linear")
    with register_optimizer_step_pre_hook(
        lambda *_: seen.append(torch.cat([w.grad.flatten() for w in list_trainable(model)]))
    ):
        curve = train(Scorer(model, budget), batches, batches[0], settings)
    optimizer = torch.optim.AdamW(list_trainable(naive), weight_decay=0)
    for step, batch in enumerate(batches):
        loss = compute_naive_loss(naive, batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(list_trainable(naive), 1.0)
        assert curve[step]["train_loss"] == pytest.approx(loss.item(), abs=1e-3)
        assert_close(seen[step], torch.cat([w.grad.flatten() for w in list_trainable(naive)]), 1e-4)
        optimizer.param_groups[0]["lr"] = rate * (1 - step / 3)
        optimizer.step()
        optimizer.zero_grad()
    assert curve[-1]["validation_loss"] == pytest.approx(
        compute_naive_loss(naive, batches[0]).item(), abs=1e-3
    )


def send_sigterm():
    os.kill(os.getpid(), signal.SIGTERM)


def truncate(path):
    path.write_bytes(path.read_bytes()[:5000])


def flip_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("optimizer", "interrupt", "corrupt", "resumed_at"),
    [
        ("adamw", raise_interrupt, None, 5),
        ("adamw_8bit", raise_interrupt, None, 5),
        ("adamw", send_sigterm, None, 6),
        ("adamw", raise_interrupt, truncate, 3),
        ("adamw", raise_interrupt, flip_byte, 3),
    ],
)
def test_a_resumed_run_equals_an_undisturbed_one(
    tmp_path, optimizer, interrupt, corrupt, resumed_at
):
    def run(batches, directory):
        # At this rank bitsandbytes keeps 8-bit state; for smaller tensors it keeps 32 bits.
        model = add_peft_lora(create_tiny_model(), Lora(rank=64), seed=0)
        settings = Optimization(learning_rate=1e-2, validate_every=2, optimizer=optimizer)
        return train(
            Scorer(model), batches, sample_batches(1)[0], settings, directory
        ), flatten_weights(model)

    expected_curve, expected = run(sample_batches(7), None)
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        run(InterruptedBatches(sample_batches(7), 5, interrupt), tmp_path)
    if corrupt:
        corrupt(max(tmp_path.glob("step-*")))
    batches = InterruptedBatches(sample_batches(7))
    curve, actual = run(batches, tmp_path)
    assert batches.steps[0] == resumed_at
    assert curve == expected_curve
    assert torch.equal(actual, expected)


@pytest.mark.parametrize("keep", ["last", "best"])
def test_validation_only_monitors_unless_the_best_is_kept(keep):
    model, (batch, validation) = create_model(), sample_batches(2)
    unlearning = [Example([Term(e.terms[0].spans, -1)], e.token_count) for e in validation]
    settings = Optimization(learning_rate=1e-2, validate_every=1, keep=keep)
    losses = [
        p["validation_loss"]
        for p in train(Scorer(model), [batch] + [unlearning] * 3, validation, settings)
    ]
    assert min(losses) < losses[-1]
    expected = losses[-1] if keep == "last" else min(losses)
    assert compute_naive_loss(model, validation).item() == pytest.approx(expected, abs=1e-3)


def test_training_fails_on_nothing_to_learn_and_on_a_non_finite_loss():
    with pytest.raises(InputError, match="nothing to train on"):
        train(Scorer(create_model()), [[Example([], 3)]], [], Optimization())
    model = create_model()
    list_trainable(model)[0].data.fill_(torch.nan)
    with pytest.raises(InputError, match="not finite"):
        train(Scorer(model), sample_batches(1), [], Optimization())


def test_each_epoch_holds_every_example_once():
    batches = sample_batch_indices(10, 4, steps=6, seed=1)
    first, second = ([i for batch in part for i in batch] for part in (batches[:3], batches[3:]))
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_out_of_memory_lowers_the_token_budget_and_gives_the_same_curve(monkeypatch):
    batches, config = sample_batches(2), Optimization(learning_rate=1e-3)
    expected = train(Scorer(create_model()), batches, batches[0], config)
    scorer = Scorer(create_model(), 1024)
    compute_states = scorer.backend.compute_states

    def fail_on_later_packs(tree, chunk, rows, options):
        if options.token_budget > 40 and next(call_counter) % 2 == 0:
            raise torch.OutOfMemoryError
        return compute_states(tree, chunk, rows, options)

    call_counter = itertools.count()
    monkeypatch.setattr(scorer.backend, "compute_states", fail_on_later_packs)
    curve = train(scorer, batches, batches[0], config)
    assert scorer.token_budget < 1024
    for actual, point in zip(curve, expected, strict=True):
        assert actual == pytest.approx(point, abs=1e-3)
