"""Which training arguments `ConceptTrainer` honours, and which it refuses."""

import logging
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from transformers import TrainingArguments

from conceptlab.errors import InputError

log = logging.getLogger(__name__)


class DataOptions(NamedTuple):
    """The data options of TRL's `SFTConfig`, with their values under `TrainingArguments`."""

    dataset_text_field: str = "text"
    dataset_num_proc: int | None = None
    max_length: int | None = None
    completion_only_loss: bool | None = None
    assistant_only_loss: bool = False
    shuffle_dataset: bool = False
    packing: bool = False
    eval_packing: bool | None = None


# `ConceptTrainer` reads these itself, or they concern padding, of which there is none.
_OTHER_SFT_OPTIONS = (
    *("model_init_kwargs", "trust_remote_code", "chat_template_path", "eos_token"),
    *("dataset_kwargs", "padding_free", "pad_to_multiple_of", "pad_token"),
)
# The accepted values of an argument, and the remedy for any other.
_RESTRICTIONS: dict[str, tuple[tuple[Any, ...], str]] = {
    "truncation_mode": (("keep_start",), "Removing a text's start changes its members' context."),
    "packing_strategy": (("bfd",), "Splitting a text changes its members' context."),
    "loss_type": (("nll", "chunked_nll"), "Write the loss as an `objective`."),
    "label_smoothing_factor": ((0,), "Write the loss as an `objective`."),
    "router_aux_loss_coef": ((None, 0), "A load-balancing loss would count members as tokens."),
    "neftune_noise_alpha": ((None,), "The noise would depend on the size of the prefix tree."),
    "activation_offloading": ((False,), "Use activation_checkpointing_kwargs={'offload': True}."),
    "torch_compile": ((False,), "Each prefix tree has other shapes."),
    "deepspeed": ((None,), "Use FSDP2."),
}


def read_data_options(args: TrainingArguments, **overrides: Any) -> DataOptions:
    """`overrides` that are not None replace the values of `args`."""
    values = {name: getattr(args, name) for name in DataOptions._fields if hasattr(args, name)}
    options = DataOptions(**values | {k: v for k, v in overrides.items() if v is not None})
    if options.max_length is not None and options.max_length < 2:
        raise InputError(f"max_length={options.max_length}; expected at least 2, or None.")
    if (options.packing or options.eval_packing) and options.max_length is None:
        raise InputError("Packing needs `max_length`, the number of tokens in a packed row.")
    return options


def check_arguments(args: TrainingArguments) -> None:
    """Raise `InputError` for each argument that would otherwise be ignored."""
    known = {field.name for field in fields(TrainingArguments)}
    known |= {*DataOptions._fields, *_OTHER_SFT_OPTIONS}
    trl_types = [each for each in type(args).__mro__ if each.__module__.startswith("trl.")]
    restrictions = {
        field.name: ((field.default,), "Leave it at its default.")
        for each in trl_types
        for field in fields(each)
        if field.name not in known
    }
    for name, (accepted, remedy) in (restrictions | _RESTRICTIONS).items():
        if (value := getattr(args, name, accepted[0])) not in accepted:
            raise _create_error(f"{name}={value!r}", remedy)
    if (getattr(args, "dataset_kwargs", None) or {}).get("skip_prepare_dataset"):
        raise _create_error("skip_prepare_dataset=True", "Members are encoded from the text.")
    if "selective" in (args.activation_checkpointing_kwargs or {}):
        raise _create_error("the checkpointing option 'selective'", "Use 'every_n_layers'.")
    if args.n_gpu > 1:
        remedy = "Launch with torchrun, or select one GPU with CUDA_VISIBLE_DEVICES."
        raise _create_error(f"n_gpu={args.n_gpu} in one process", remedy)


def check_parallelism(accelerator: Any) -> None:
    """`accelerate launch` can select these without a training argument."""
    config, state = accelerator.parallelism_config, accelerator.state
    if config and (config.tp_enabled or config.cp_enabled or config.sp_enabled):
        raise _create_error("tensor, context or sequence parallelism", "Use DDP or FSDP2.")
    if state.distributed_type in ("DEEPSPEED", "MEGATRON_LM", "XLA"):
        raise _create_error(state.distributed_type.value, "Use DDP or FSDP2.")
    if state.distributed_type == "FSDP" and not accelerator.is_fsdp2:
        raise _create_error("FSDP version 1", "Set the version to 2.")
    if state.dynamo_plugin.backend != "NO":
        raise _create_error("a dynamo backend", _RESTRICTIONS["torch_compile"][1])


def configure_tokenizer(tokenizer: Any, args: TrainingArguments) -> None:
    """Apply `eos_token` and `chat_template_path`."""
    if (token := getattr(args, "eos_token", None)) is not None:
        if token not in tokenizer.get_vocab():
            raise InputError(f"eos_token={token!r} is not in the tokenizer's vocabulary.")
        tokenizer.eos_token = token
    if (name := getattr(args, "chat_template_path", None)) is not None:
        if not (name.endswith((".jinja", ".j2")) and Path(name).is_file()):
            remedy = "Give an existing .jinja file, or set `tokenizer.chat_template`."
            raise _create_error(f"chat_template_path={name!r}", remedy)
        tokenizer.chat_template = Path(name).read_text(encoding="utf-8-sig")


def warn_about_router_loss(config: Any, args: TrainingArguments) -> None:
    coefficient = getattr(config, "router_aux_loss_coef", 0)
    if coefficient and getattr(args, "router_aux_loss_coef", None) is None:
        log.warning("The model's router_aux_loss_coef=%s is not applied.", coefficient)


def _create_error(subject: str, remedy: str) -> InputError:
    return InputError(f"ConceptTrainer does not support {subject}. {remedy}")
