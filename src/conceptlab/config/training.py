"""Settings of the model and of both training stages."""

import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from operator import not_
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from conceptlab.components.loading import load_function, validate_settings
from conceptlab.components.reference import OBJECTIVE, Component, find_component
from conceptlab.config.base import BaseConfig
from conceptlab.errors import InputError

MODEL_FILES = ["*.json", "model*.safetensors", "*.txt", "*.jinja", "*.model"]
# What transformers reads from a local directory. Other files there change no result.
LOCAL_MODEL_FILES = [
    *("config.json", "generation_config.json", "adapter_config.json", "model*.safetensors*"),
    *("tokenizer*.json", "*.model", "special_tokens_map.json", "added_tokens.json", "tekken.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "chat_template.j*"),
]
# Hub ids that do not state their size.
KNOWN_SIZES_BILLIONS = {"gpt2": 0.124, "gpt2-medium": 0.355, "gpt2-large": 0.774, "gpt2-xl": 1.6}
UNCHECKED_DATA_NOTE = "Its training data was not checked for leaks, and it has no loss curve."
# Formats 1 and 2 stored these with `ntp` and `augment` too.
_STORED_DEFAULTS = {
    "kind": "mean_log",
    "mass_threshold": None,
    "concept_weight": 1.0,
    "other_tokens": True,
}


class Model(BaseConfig):
    name: str
    """A Hugging Face model id, or a local directory with safetensors weights."""
    revision: str | None = None
    """A branch, tag or commit of a hub model."""

    @property
    def local_directory(self) -> Path | None:
        directory = Path(self.name).expanduser()
        return directory if directory.is_dir() else None

    def parse_size_billions(self) -> float:
        """Return the parameter count in a name such as Llama-3-8B, in billions, or 0."""
        size = re.search(r"(?<![\w.])(\d+(?:\.\d+)?)([bm])\b", self.name, re.IGNORECASE)
        if not size:
            return KNOWN_SIZES_BILLIONS.get(self.name.rpartition("/")[2], 0)
        return float(size[1]) / (1000 if size[2] in "mM" else 1)

    def list_local_files(self, patterns: Sequence[str] = LOCAL_MODEL_FILES) -> list[Path]:
        directory = self.local_directory
        return (
            sorted({p for pattern in patterns for p in directory.glob(pattern)})
            if directory
            else []
        )


class Lora(BaseConfig):
    rank: PositiveInt = 16
    """The rank of the adapter on each projection."""
    alpha: PositiveInt = 16
    """The adapter's output is scaled by alpha / rank."""


class Optimization(BaseConfig):
    learning_rate: PositiveFloat = 1e-4
    """The peak learning rate."""
    schedule: Literal["cosine", "linear", "constant_with_warmup"] = "cosine"
    """How the rate decays."""
    warmup_steps: NonNegativeInt = 0
    """Steps over which the rate rises from zero."""
    optimizer: Literal["adamw", "adamw_8bit"] = "adamw"
    """PyTorch's AdamW, or that of bitsandbytes with 8-bit state."""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's decoupled weight decay."""
    max_grad_norm: PositiveFloat = 1.0
    """Gradients are clipped to this norm."""
    batch_size: PositiveInt = 16
    """Texts in one optimizer step. Memory depends on `compute.token_budget`, not on this."""
    validate_every: PositiveInt = 25
    """Steps between validations. Checkpoints are saved at validations."""
    keep: Literal["last", "best"] = "last"
    """Keep the last step's weights, or those with the lowest validation loss."""


class PostTraining(Optimization):
    epochs: PositiveInt = 3
    """Passes over the training sentences."""
    full_weights: bool = False
    """Train every weight, in fp32, in place of an adapter. Needs `quantization: none`."""
    lora: Lora = Lora()


class FineTuning(Optimization):
    """The defaults are those of the NCP paper's Appendix B."""

    learning_rate: PositiveFloat = 2e-4
    """The peak learning rate."""
    schedule: Literal["cosine", "linear", "constant_with_warmup"] = "linear"
    """How the rate decays."""
    optimizer: Literal["adamw", "adamw_8bit"] = "adamw_8bit"
    """PyTorch's AdamW, or that of bitsandbytes with 8-bit state."""
    batch_size: PositiveInt = 8
    """Rows in one optimizer step: the paper's 2 x 4."""
    validate_every: PositiveInt = 20
    """Steps between validations. Checkpoints are saved at validations."""
    steps: PositiveInt = 100
    """Optimizer steps."""
    lora: Lora = Lora()


class Variant(BaseConfig):
    """An objective and its source, or an external model. Other keys are objective settings."""

    model_config = ConfigDict(extra="allow")

    objective: str = Field(default="", exclude_if=not_)
    """A [built-in objective](#objectives), `file.py:name`, `package.module:name` or an entry
    point. Its settings are further keys of the variant."""
    source: str | None = None
    """A key of `roles` or of `catalog.sources`. `ntp` has none, and your own may have none."""
    adapter: str | None = Field(default=None, exclude_if=not_)
    """In place of `objective`: the directory of a PEFT LoRA, which may contain `{domain}` and
    `{seed}`. See [the laboratory](laboratory.md#external-adapters-and-models)."""
    full_model: str | None = Field(default=None, exclude_if=not_)
    """As `adapter`, for a transformers model with the base's tokenizer."""

    @property
    def external_kind(self) -> Literal["adapter", "full_model"] | None:
        """The key that names this variant's directory, or None if the study trains it."""
        return "adapter" if self.adapter else "full_model" if self.full_model else None

    def resolve_directory(self, domain: str, seed: int) -> Path:
        """Return the directory of an external variant's model."""
        pattern = self.adapter or self.full_model or ""
        return Path(pattern.replace("{seed}", str(seed)).replace("{domain}", domain)).expanduser()

    @property
    def settings(self) -> dict[str, Any]:
        """The objective's settings that the config gives."""
        return dict(self.model_extra or {})

    @property
    def component(self) -> Component:
        return find_component(OBJECTIVE, self.objective)

    def describe(self) -> str:
        """Return the objective's docstring, name and settings, without importing its file."""
        if self.external_kind:
            noun = "A LoRA adapter" if self.adapter else "A full model"
            return f"{noun} that was trained outside this study. {UNCHECKED_DATA_NOTE}"
        component = self.component
        settings = component.drop_default_settings(self.settings)
        parts = [self.objective, *(f"{name}={value!r}" for name, value in settings.items())]
        return f"{component.description} Objective: {', '.join(parts)}.".lstrip()

    def get_key_settings(self) -> dict[str, Any]:
        settings = self.model_dump(mode="json", exclude={"objective", "source"})
        with suppress(InputError):  # a stored result may name a file that is gone
            settings = self.component.drop_default_settings(settings)
        return {"objective": self.objective, "source": self.source, **settings}

    def check_source(self) -> str | None:
        """Return an error if a built-in objective lacks a source, or has one that it ignores."""
        if self.objective not in OBJECTIVE.list_built_in_names():
            return None
        module = inspect.getmodule(load_function(self.component))
        needs_source = getattr(module, "NEEDS_SOURCE", False)
        if needs_source == (self.source is not None):
            return None
        if needs_source:
            return f"every objective that reads concept sets needs one, as `{self.objective}` does."
        return f"`{self.objective}` reads no concept sets, so it takes none."

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        keys = [key for key in ("objective", "adapter", "full_model") if getattr(self, key)]
        if len(keys) != 1:
            raise ValueError(
                f"It has {' and '.join(keys) or 'none'} of the keys `objective`, `adapter` and "
                "`full_model`; expected exactly one."
            )
        if self.external_kind and self.settings:
            raise ValueError(
                f"Unknown key {min(self.settings)!r}: `{keys[0]}` takes no other key than `source`."
            )
        pattern = self.adapter or self.full_model or ""
        if unknown := set(re.findall(r"\{[^{}]*\}", pattern)) - {"{domain}", "{seed}"}:
            raise ValueError(
                f"{keys[0]}={pattern!r} has {min(unknown)}; expected {{domain}} or {{seed}}."
            )
        return self

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, value: Any) -> Any:
        """Validate a built-in objective's settings. Preflight validates a user's."""
        objective = value.get("objective") if isinstance(value, dict) else None
        if objective not in OBJECTIVE.list_built_in_names():
            return value
        settings = {key: each for key, each in value.items() if key not in cls.model_fields}
        if objective in ("ntp", "augment"):
            stored = _STORED_DEFAULTS.items()
            settings = dict(pair for pair in settings.items() if pair not in stored)
        function = load_function(find_component(OBJECTIVE, objective))
        validated = validate_settings(function, settings)
        if check_settings := getattr(inspect.getmodule(function), "check_settings", None):
            check_settings(validated)
        fields = {key: value.get(key) for key in cls.model_fields}
        return fields | {key: validated[key] for key in settings}
