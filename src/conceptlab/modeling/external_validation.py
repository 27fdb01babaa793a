"""Checks of an external adapter or model that read no weights. This module loads no torch."""

import re
from pathlib import Path

from safetensors import SafetensorError, safe_open

from conceptlab.errors import InputError
from conceptlab.modeling.architectures import check_causal
from conceptlab.modeling.quantization import check_quantization, get_quantization_config
from conceptlab.modeling.validation import (
    check_model_directory,
    list_weight_files,
    read_model_json,
)

Shapes = dict[str, tuple[int, ...]]
_PICKLE_PATTERNS = ("adapter_model.bin", "pytorch_model*.bin", "*.ckpt", "model*.pt")
_UNSUPPORTED_OPTIONS = {
    "alora_invocation_tokens": "it is active only after those tokens",
    "arrow_config": "it routes between other adapters",
    "layer_replication": "it changes the base model's layer count",
    "megatron_config": "it is for Megatron's layers",
}
_DOWN_MATRIX = re.compile(r"base_model\.model\.(.+)\.lora_(?:embedding_A|A\.weight)")
_LAYER_INDEX = re.compile(r"\.(?:layers|h)\.(\d+)\.")


def check_external_directory(directory: Path, kind: str, base_directory: Path | None) -> None:
    """`kind` is the variant's key. `base_directory` is None until the base is downloaded."""
    if not directory.is_dir():
        raise InputError(
            f"{directory} is not a directory. A path starts from the directory of conceptlab.yaml."
        )
    pickles = [path for pattern in _PICKLE_PATTERNS for path in directory.glob(pattern)]
    if pickles and not any(directory.glob("*.safetensors")):
        raise InputError(
            f"{min(pickles)} is a pickle, which can run code and is never loaded. Save the weights "
            "as safetensors."
        )
    has_adapter = (directory / "adapter_config.json").exists()
    has_model = (directory / "config.json").exists()
    if kind == "adapter":
        if has_model and not has_adapter:
            raise InputError(
                f"{directory} has no adapter_config.json. For a model, use `full_model`."
            )
        _check_adapter(directory, base_directory)
    else:
        if has_adapter and not has_model:
            raise InputError(f"{directory} has no config.json. For an adapter, use `adapter`.")
        check_model_directory(directory)
        config = read_model_json(directory / "config.json")
        check_causal(config)
        check_quantization(config)
        if base_directory:
            _check_vocabulary(directory / "tokenizer.json", base_directory / "tokenizer.json")


def _check_adapter(directory: Path, base_directory: Path | None) -> None:
    config = read_model_json(path := directory / "adapter_config.json")
    if config.get("peft_type") != "LORA":
        raise InputError(f"{path} has peft_type={config.get('peft_type')!r}; expected 'LORA'.")
    if config.get("task_type") not in (None, "CAUSAL_LM"):
        raise InputError(f"{path} has task_type={config['task_type']!r}; expected 'CAUSAL_LM'.")
    for option, reason in _UNSUPPORTED_OPTIONS.items():
        if config.get(option):
            raise InputError(f"{path} sets {option}, so it is no LoRA of the base model: {reason}.")
    shapes = _read_shapes(directory / "adapter_model.safetensors")
    if base_directory and not config.get("target_parameters"):
        _check_adapter_shapes(directory, shapes, base_directory)


def _read_shapes(path: Path) -> Shapes:
    try:
        with safe_open(path, "numpy") as file:
            return {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is missing or incomplete: {error}") from None


def _check_adapter_shapes(directory: Path, shapes: Shapes, base_directory: Path) -> None:
    """Raise on a certain mismatch. Some tensors are renamed on loading; the job checks those."""
    config = read_model_json(base_directory / "config.json")
    if get_quantization_config(config) or "text_config" in config:
        return
    paths = list_weight_files(base_directory)
    paths = paths if all(map(Path.is_file, paths)) else []  # the cache may have only config.json
    base = {name: shape for path in paths for name, shape in _read_shapes(path).items()}
    layer_count = config.get("num_hidden_layers") or config.get("n_layer")
    prefix = f"The adapter in {directory} does not fit the base model"
    layer_names = set()
    for match in filter(None, map(_DOWN_MATRIX.fullmatch, shapes)):
        name, down = match[1], shapes[match[0]]
        up = shapes.get(re.sub(r"A(\.weight)?$", r"B\1", match[0]))
        if index := _LAYER_INDEX.search(name):
            layer_names.add(name.rpartition(".")[2])
            if layer_count and int(index[1]) >= layer_count:
                raise InputError(
                    f"{prefix}: it adapts {name}, and the base has {layer_count} layers."
                )
        expected = base.get(f"{name}.weight") or base.get(f"{name.partition('.')[2]}.weight", ())
        if up and len(expected) == 2 and sorted(expected) != sorted((up[0], down[1])):
            raise InputError(
                f"{prefix}: its update of {name} has shape={(up[0], down[1])}, expected {expected}."
            )
    if (
        base
        and layer_names
        and not layer_names & {part for name in base for part in name.split(".")}
    ):
        raise InputError(f"{prefix}, which has none of its modules {sorted(layer_names)}.")


def _check_vocabulary(path: Path, base_path: Path) -> None:
    """The job compares the loaded tokenizers, in any file format."""
    if path.exists() and base_path.exists():
        own, expected = (read_model_json(each)["model"]["vocab"] for each in (path, base_path))
        if own != expected:
            raise InputError(f"{path} differs from the base model's tokenizer in its vocabulary.")
