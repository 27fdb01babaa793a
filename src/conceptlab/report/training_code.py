"""The lines that train a study's variant with `ConceptTrainer`."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from conceptlab.config.concepts import AnySource, ControlSource, Sets, Source
from conceptlab.config.training import PostTraining, Variant
from conceptlab.languages.registry import ENGLISH
from conceptlab.modeling.quantization import NF4_SINGLE

OPTIMIZERS = {"adamw": "adamw_torch_fused", "adamw_8bit": "adamw_8bit"}
MAX_LINE_LENGTH = 88


def render_training_code(variant: Variant, settings: Mapping[str, Any]) -> str | None:
    """Return a Python script, or None for a variant that was trained outside the study.

    `variant` has its role resolved. `settings` are the study's, as from `describe_settings`; only
    `model`, `quantization` and `post_training` are required. No user's file is imported.
    """
    if variant.external_kind:
        return None
    training = PostTraining.model_validate(settings["post_training"])
    model, quantization = settings["model"], settings["quantization"]
    lines = [
        f"import conceptlab, datasets, {'' if training.full_weights else 'peft, '}transformers",
        "",
        'dataset = datasets.load_dataset("json", data_files="corpus.jsonl", split="train")',
        *(_render_annotation(variant.source, settings) if variant.source else []),
        _render_call("args = transformers.TrainingArguments", _list_training_arguments(training)),
    ]
    arguments = [repr(model["name"]), "args", "train_dataset=dataset"]
    arguments.append(f"objective={variant.objective!r}")
    if objective_settings := variant.model_dump(mode="json", include={*variant.settings}):
        arguments.append(f"objective_settings={objective_settings!r}")
    if not training.full_weights:
        lora = f"r={training.lora.rank}, lora_alpha={training.lora.alpha}"
        lines.append(f'lora = peft.LoraConfig({lora}, target_modules="all-linear")')
        arguments.append("peft_config=lora")
    if nf4_line := render_nf4_config(quantization):
        lines.append(nf4_line)
        arguments.append("quantization_config=nf4")
    corpora = settings.get("catalog", {}).get("corpora", {}).values()
    if any(corpus["text_column"] in ("messages", "conversations") for corpus in corpora):
        arguments.append("assistant_only_loss=True")
    else:
        lines.append("# For conversations, add assistant_only_loss=True, as a study does.")
    lines.append(_render_call("trainer = conceptlab.ConceptTrainer", arguments))
    return "\n".join([*lines, "trainer.train()", "trainer.save_model()"])


def render_nf4_config(quantization: str) -> str | None:
    """Return the line that defines `nf4`, or None for a base that is not quantized."""
    if quantization not in ("nf4", NF4_SINGLE):
        return None
    return (
        'nf4 = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", '
        f"bnb_4bit_use_double_quant={quantization == 'nf4'})"
    )


def _list_training_arguments(training: PostTraining) -> list[str]:
    values = {
        "output_dir": "trained",
        "num_train_epochs": training.epochs,
        "per_device_train_batch_size": training.batch_size,
        "learning_rate": training.learning_rate,
        "lr_scheduler_type": training.schedule,
    }
    others = {
        "optim": (OPTIMIZERS[training.optimizer], OPTIMIZERS["adamw"]),
        "warmup_steps": (training.warmup_steps, 0),
        "weight_decay": (training.weight_decay, 0),
        "max_grad_norm": (training.max_grad_norm, 1),
    }
    values |= {name: value for name, (value, default) in others.items() if value != default}
    return _format_keywords(values)


def _render_annotation(name: str, settings: Mapping[str, Any]) -> list[str]:
    """A control imitates the sets that the data set already has, so their call comes first."""
    name, call = settings.get("roles", {}).get(name, name), "dataset = conceptlab.annotate"
    if (entry := settings.get("catalog", {}).get("sources", {}).get(name)) is None:
        return [
            "# Replace the source's name with its `kind` and settings in the study's config.",
            _render_call(call, ["dataset", repr(name)]),
        ]
    source: Source = TypeAdapter(AnySource).validate_python(entry)
    values = source.model_dump(mode="json", exclude={"kind", "like"}, exclude_defaults=True)
    values |= Sets.model_validate(settings["sets"]).model_dump(exclude_defaults=True)
    if settings.get("language", ENGLISH) != ENGLISH:
        values["language"] = settings["language"]
    lines = _render_annotation(source.like, settings) if isinstance(source, ControlSource) else []
    if "path" in values:
        lines.append("# `path` is from the working directory, and must cover this corpus.")
    return [*lines, _render_call(call, ["dataset", repr(source.kind), *_format_keywords(values)])]


def _format_keywords(values: Mapping[str, Any]) -> list[str]:
    return [f"{name}={value!r}" for name, value in values.items()]


def _render_call(function: str, arguments: list[str]) -> str:
    """Return the call on one line, or else with as many arguments on each line as fit."""
    if len(line := f"{function}({', '.join(arguments)})") <= MAX_LINE_LENGTH:
        return line
    lines = ["   "]
    for argument in arguments:
        if lines[-1].strip() and len(lines[-1]) + len(argument) + 2 > MAX_LINE_LENGTH:
            lines.append("   ")
        lines[-1] += f" {argument},"
    return "\n".join([f"{function}(", *lines, ")"])
