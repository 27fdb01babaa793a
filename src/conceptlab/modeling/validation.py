"""Checks that a model directory is complete and consistent, without loading its weights."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from conceptlab.errors import InputError
from conceptlab.files import read_json

_TOKENIZER_FILES = ("tokenizer.json", "*.model", "vocab.json", "vocab.txt", "tekken.json")


def check_model_directory(directory: Path) -> None:
    if (directory / "adapter_config.json").exists():
        raise InputError(
            f"{directory} has adapter_config.json beside its weights, so transformers would apply "
            "that adapter on top of them. Merge it first if it is not merged, and move it away."
        )
    config = _read_model_json(directory / "config.json")
    _check_weights(directory)
    if not any(any(directory.glob(pattern)) for pattern in _TOKENIZER_FILES):
        raise InputError(f"{directory} has no tokenizer; expected one of {_TOKENIZER_FILES}.")
    embedding_count = (config.get("text_config") or config).get("vocab_size")
    if embedding_count and (directory / "tokenizer.json").exists():
        _check_vocabulary(directory / "tokenizer.json", embedding_count)


def _read_model_json(path: Path) -> Any:
    try:
        return read_json(path)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is missing or corrupt: {error}") from None


def _check_weights(directory: Path) -> None:
    index, names = directory / "model.safetensors.index.json", {"model.safetensors"}
    if index.exists() and not (directory / "model.safetensors").exists():
        names = set(_read_model_json(index)["weight_map"].values())
    for path in (directory / name for name in sorted(names)):
        try:
            with safe_open(path, "numpy"):  # compares the header with the file's size
                pass
        except (OSError, SafetensorError) as error:
            raise InputError(f"{path} is missing or incomplete: {error}") from None


def _check_vocabulary(path: Path, embedding_count: int) -> None:
    """Special tokens may lack an embedding, since no text is encoded as one."""
    tokenizer = _read_model_json(path)
    vocabulary, added = tokenizer["model"]["vocab"], tokenizer.get("added_tokens", [])
    ids = {*(vocabulary.values() if isinstance(vocabulary, dict) else range(len(vocabulary)))}
    ids |= {token["id"] for token in added}
    ids -= {token["id"] for token in added if token["special"]}
    if max(ids) >= embedding_count:
        raise InputError(
            f"{path} has token ids up to {max(ids)}, but config.json has "
            f"vocab_size={embedding_count}. Use the tokenizer that the model was trained with."
        )
