"""`ConceptTrainer`'s losses and gradients, against a naive version and against `SFTTrainer`."""

import copy

import datasets
import peft
import pytest
import torch
import transformers

import conceptlab
from helpers.chat import FAMILIES, create_chat_tokenizer
from helpers.concept_trainer import (
    assert_same_steps,
    build_kl_terms,
    create_arguments,
    create_model,
    create_rows,
    create_trainer,
    flatten_tensors,
    run_steps,
)
from helpers.model_fixtures import ARCHITECTURE_OPTIONS, randomize_adapters

CONCEPT_WEIGHT = 0.4
SETTINGS = {"objective_settings": {"concept_weight": CONCEPT_WEIGHT}}


def list_passages(tokenizer, row):
    """Return (context, scored text, the concepts in it, their offset) for each scored part."""
    concepts = row["concepts"]
    if "text" in row:
        return [("", row["text"] + "</s>", concepts, 0)]
    if "prompt" in row:
        own = [each for each in concepts if each["field"] == "completion"]
        return [(row["prompt"], row["completion"] + "</s>", own, 0)]
    passages, messages = [], row["messages"]
    for index in range(1, len(messages), 2):
        context = tokenizer.apply_chat_template(
            messages[:index], tokenize=False, add_generation_prompt=True
        )
        whole = tokenizer.apply_chat_template(messages[: index + 1], tokenize=False)
        turn, own = whole[len(context) :], [c for c in concepts if c["message"] == index]
        passages.append((context, turn, own, turn.index(messages[index]["content"])))
    return passages


def compute_naive_step(model, tokenizer, rows, max_length=10_000):
    """One forward pass of the model itself for each text and each member."""

    def score(context, tokens):
        ids = tokenizer.encode(context.rstrip(" "))
        start = next((i for i, token in enumerate(ids) if tokens[i : i + 1] != [token]), len(ids))
        inputs = torch.tensor([tokens])
        log_probs = model(inputs).logits[0, :-1].log_softmax(-1).gather(1, inputs[0, 1:, None])
        return log_probs[max(start, 1) - 1 :]

    loss = ntp_loss = token_count = 0
    for row in rows:
        for context, text, concepts, offset in list_passages(tokenizer, row):
            encoded = tokenizer(context + text, return_offsets_mapping=True)
            log_probs = score(context, encoded.input_ids[:max_length])
            ntp_loss, token_count = ntp_loss - log_probs.sum(), token_count + len(log_probs)
            for concept in concepts:
                prefix = context + text[: offset + concept["start"]]
                word, *substitutes = concept["members"]
                count = sum(start < len(prefix + word) for start, _ in encoded.offset_mapping)
                members = [encoded.input_ids[:count]]
                members += [tokenizer.encode(prefix + each) for each in substitutes]
                if max(map(len, members)) <= max_length:
                    scores = torch.stack([score(prefix, tokens).sum() for tokens in members])
                    weights = torch.tensor(concept["weights"] or [1.0] * len(members))
                    loss = loss + CONCEPT_WEIGHT * (scores[0] - scores @ weights / weights.sum())
    loss = (loss + ntp_loss) / token_count
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    gradient = flatten_tensors(torch.autograd.grad(loss, weights))
    return loss.detach()[None], gradient, ntp_loss.item() / token_count


@pytest.fixture(scope="module")
def expected_step(tokenizer):
    return compute_naive_step(create_model(), tokenizer, create_rows("text"))


@pytest.mark.parametrize(
    ("kind", "family", "has_adapter", "max_length"),
    [
        ("text", "chatml", False, None),
        ("text", "chatml", True, 70),
        ("completion", "chatml", True, None),
        *(("messages", family, True, None) for family in FAMILIES),
    ],
)
def test_step_equals_naive_version(tmp_path, kind, family, has_adapter, max_length):
    tokenizer, model = create_chat_tokenizer(family), create_model(has_adapter)
    rows = create_rows(kind, 3)
    expected = compute_naive_step(model, tokenizer, rows, max_length or 10_000)
    options = {"assistant_only_loss": kind == "messages", "max_length": max_length, **SETTINGS}
    trainer = create_trainer(model, tokenizer, rows, create_arguments(tmp_path), **options)
    assert_same_steps(run_steps(trainer), expected)


@pytest.mark.parametrize("model_type", ["gemma2", "granite", "mistral", "qwen3", "lfm2"])
def test_other_architecture_equals_naive_version(tmp_path, tokenizer, model_type):
    """These have soft caps, scales, windows, and layers that need padded rows."""
    options = ARCHITECTURE_OPTIONS.get(model_type, {"layer_types": ["conv", "full_attention"]})
    model = create_model(model_type != "lfm2", model_type=model_type, **options)
    rows = create_rows("text", 2)
    expected = compute_naive_step(model, tokenizer, rows)
    arguments = create_arguments(tmp_path, activation_checkpointing=True)
    trainer = create_trainer(model, tokenizer, rows, arguments, **SETTINGS)
    assert_same_steps(run_steps(trainer), expected)


@pytest.mark.parametrize(
    ("options", "token_budget"),
    [
        ({}, None),
        ({}, 8),
        ({"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4}, None),
        ({"per_device_train_batch_size": 3, "gradient_accumulation_steps": 2}, None),
        ({"activation_checkpointing": True}, None),
        (
            {
                "activation_checkpointing": True,
                "activation_checkpointing_kwargs": {"use_reentrant": True},
            },
            100,
        ),
        ({"train_sampling_strategy": "group_by_length", "dataloader_num_workers": 1}, None),
    ],
)
def test_step_is_independent_of_its_split(
    tmp_path, tokenizer, expected_step, options, token_budget
):
    if "dataloader_num_workers" in options:
        options = options | {"dataloader_multiprocessing_context": "fork"}
    arguments, rows = create_arguments(tmp_path, **options), create_rows("text")
    trainer = create_trainer(
        create_model(), tokenizer, rows, arguments, token_budget=token_budget, **SETTINGS
    )
    assert_same_steps(run_steps(trainer), expected_step)


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_batch_is_one_pass_without_logits(tmp_path, tokenizer, is_checkpointed):
    model, calls, saved_shapes = create_model(), [], []
    model.get_decoder().layers[0].self_attn.register_forward_pre_hook(lambda *_: calls.append(1))
    arguments = create_arguments(tmp_path, activation_checkpointing=is_checkpointed)
    trainer = create_trainer(model, tokenizer, create_rows("text"), arguments, token_budget=9999)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: saved_shapes.append(tensor.shape) or tensor, lambda tensor: tensor
    ):
        trainer.train()
    assert len(calls) == 1 + is_checkpointed
    logits = [s for s in saved_shapes if s[-1:] == (len(tokenizer),) and s[0] != 64]
    assert saved_shapes
    assert not logits


def test_stream_equals_dataset(tmp_path, tokenizer, expected_step):
    stream = datasets.Dataset.from_list(create_rows("text")).to_iterable_dataset()
    arguments = create_arguments(tmp_path)
    trainer = create_trainer(
        create_model(), tokenizer, stream, arguments, eval_dataset=stream, **SETTINGS
    )
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected_step[0].item(), rel=1e-5)
    assert_same_steps(run_steps(trainer), expected_step)


def test_evaluate_reports_both_losses_per_token(tmp_path, tokenizer, expected_step):
    dataset = datasets.Dataset.from_list(create_rows("text"))
    arguments = create_arguments(tmp_path, per_device_eval_batch_size=3)
    trainer = create_trainer(
        create_model(), tokenizer, dataset, arguments, eval_dataset={"own": dataset}, **SETTINGS
    )
    for prefix, metrics in [
        ("eval_own", trainer.evaluate()),
        ("eval", trainer.evaluate(dataset)),
        ("test", trainer.predict(dataset).metrics),
    ]:
        assert metrics[f"{prefix}_loss"] == pytest.approx(expected_step[0].item(), rel=1e-5)
        assert metrics[f"{prefix}_ntp_loss"] == pytest.approx(expected_step[2], rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "family", "options"),
    [
        ("text", "chatml", {"max_length": 60}),
        ("text", "start_token", {}),
        ("text", "chatml", {"packing": True, "max_length": 150}),
        ("completion", "chatml", {}),
        ("completion", "chatml", {"completion_only_loss": False}),
        ("chat_completion", "llama3", {}),
        ("messages", "marked", {"assistant_only_loss": True}),
        *(("messages", family, {}) for family in FAMILIES),
    ],
)
def test_ntp_equals_sft_trainer(tmp_path, kind, family, options):
    trl = pytest.importorskip("trl")
    tokenizer = copy.deepcopy(create_chat_tokenizer(family if family in FAMILIES else "chatml"))
    if family == "start_token":
        tokenizer.add_bos_token = True
    if family == "marked":  # TRL finds the assistant's turns by these tags
        tokenizer.chat_template = (
            "{% for m in messages %}<|im_start|>{{ m.role + '\n' }}{% if m.role == 'assistant' %}"
            "{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}{% else %}"
            "{{ m.content }}<|im_end|>{% endif %}{% endfor %}"
            "{% if add_generation_prompt %}<|im_start|>{{ 'assistant\n' }}{% endif %}"
        )
    dataset = datasets.Dataset.from_list(create_rows(kind))
    options = options | {"max_steps": 2, "per_device_train_batch_size": 2}
    if "packing" in options:
        options["per_device_train_batch_size"] = 4
    baseline = trl.SFTTrainer(
        create_model(),
        create_arguments(tmp_path, trl.SFTConfig, **options),
        train_dataset=dataset.remove_columns("concepts"),
        processing_class=copy.deepcopy(tokenizer),
    )
    arguments = create_arguments(tmp_path, trl.SFTConfig, **options)
    trainer = create_trainer(create_model(), tokenizer, dataset, arguments, objective="ntp")
    assert len(trainer.train_dataset) == len(baseline.train_dataset)
    assert_same_steps(run_steps(trainer), run_steps(baseline))


@pytest.mark.parametrize("has_adapter", [False, True])
def test_user_objective_sees_the_model_before_training(tmp_path, tokenizer, has_adapter):
    model, rows = create_model(has_adapter), create_rows("text", 2)
    base, arguments = copy.deepcopy(model), create_arguments(tmp_path, learning_rate=0.1)
    trainer = create_trainer(model, tokenizer, rows, arguments, objective=build_kl_terms)
    trainer.train()
    without_kl = create_trainer(
        model, tokenizer, rows, arguments, objective=build_kl_terms, objective_settings={"beta": 0}
    )
    dataset, divergences = datasets.Dataset.from_list(rows), []
    for row in rows:
        ids = torch.tensor([tokenizer.encode(row["text"])])
        expected, actual = (each(ids).logits[0].log_softmax(-1) for each in (base, model))
        divergences.append((expected.exp() * (expected - actual)).sum(-1))
    difference = trainer.evaluate(dataset)["eval_loss"] - without_kl.evaluate(dataset)["eval_loss"]
    assert difference > 1e-3
    assert difference == pytest.approx(0.5 * torch.cat(divergences).mean().item(), abs=1e-5)


def test_resumed_run_equals_uninterrupted_run(tmp_path, tokenizer):
    def train(**options):
        config = peft.LoraConfig(target_modules="all-linear", lora_dropout=0.2)
        arguments = create_arguments(
            tmp_path,
            per_device_train_batch_size=1,
            max_steps=3,
            save_strategy="steps",
            save_steps=2,
            optim="adamw_torch",
            train_sampling_strategy="random",
        )
        model, rows = create_model(has_adapter=False), create_rows("text")
        trainer = create_trainer(model, tokenizer, rows, arguments, peft_config=config)
        return run_steps(trainer, **options)

    expected = train()
    actual = train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    assert all(map(torch.equal, actual, expected, strict=True))


def test_dropout_is_applied_and_recomputed(tmp_path, tokenizer):
    def train(dropout, is_checkpointed):
        model = create_model(has_adapter=False)
        config = peft.LoraConfig(target_modules="all-linear", lora_dropout=dropout)
        model = randomize_adapters(peft.get_peft_model(model, config))
        arguments = create_arguments(tmp_path, activation_checkpointing=is_checkpointed)
        return run_steps(create_trainer(model, tokenizer, create_rows("text", 2), arguments))

    expected = train(0.5, False)
    assert_same_steps(train(0.5, True), expected)
    assert (train(0.0, False)[1] - expected[1]).norm() > 0.1 * expected[1].norm()


@pytest.mark.parametrize("precision", ["bf16", "nf4"])
def test_reduced_precision_is_near_naive_version(tmp_path, tokenizer, model_directory, precision):
    rows, is_bf16 = create_rows("text", 2), precision == "bf16"
    nf4 = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    trainer = conceptlab.ConceptTrainer(
        str(model_directory),
        create_arguments(tmp_path, bf16=is_bf16, activation_checkpointing=True),
        train_dataset=datasets.Dataset.from_list(rows),
        peft_config=peft.LoraConfig(target_modules="all-linear"),
        quantization_config=None if is_bf16 else nf4,
        **SETTINGS,
    )
    expected = compute_naive_step(randomize_adapters(trainer.model).train(), tokenizer, rows)
    losses, gradient = run_steps(trainer)
    error = (gradient - expected[1]).norm() / expected[1].norm()
    assert losses.item() == pytest.approx(expected[0].item(), rel=5e-3)
    assert 1e-3 < error < 0.1 if is_bf16 else error < 1e-3
