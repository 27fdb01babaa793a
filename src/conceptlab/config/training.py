"""Settings of the model and of both training stages."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from conceptlab.config.base import BaseConfig

MODEL_FILES = ["*.json", "model*.safetensors", "*.txt", "*.jinja", "*.model"]
# What transformers reads from a local directory. Other files there change no result.
LOCAL_MODEL_FILES = [
    *("config.json", "generation_config.json", "adapter_config.json", "model*.safetensors*"),
    *("tokenizer*.json", "*.model", "special_tokens_map.json", "added_tokens.json", "tekken.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "chat_template.j*"),
]
# Hub ids that do not state their size.
KNOWN_SIZES_BILLIONS = {"gpt2": 0.124, "gpt2-medium": 0.355, "gpt2-large": 0.774, "gpt2-xl": 1.6}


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
    objective: Literal["ntp", "augment", "concept_loss"]
    """Next-token loss, the same on inflated data, or the concept loss."""
    source: str | None = None
    """A key of `roles` or of `catalog.sources`. `ntp` has none."""
    kind: Literal["mean_log", "log_sum"] = "mean_log"
    """For `concept_loss`: the mean of the members' log-probabilities, or the log of their sum."""
    mass_threshold: float | None = Field(default=None, gt=0, le=1)
    """For `log_sum`: a set that already has this much probability adds no loss."""
    concept_weight: float = Field(default=1.0, gt=0, le=1)
    """For `concept_loss`: the concept term's fraction at a target. Next-token loss has the rest."""
    other_tokens: bool = True
    """For `concept_loss`: keep the next-token loss on tokens outside the targets."""

    @model_validator(mode="after")
    def _check_objective_settings(self) -> Self:
        if self.mass_threshold and self.kind != "log_sum":
            raise ValueError("`mass_threshold` needs `kind: log_sum`.")
        defaults = Variant.model_construct(objective=self.objective, source=self.source)
        if self.objective != "concept_loss" and vars(self) != vars(defaults):
            raise ValueError(f"`{self.objective}` takes no setting but `source`.")
        return self
