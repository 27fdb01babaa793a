"""Checks that a model directory is complete and consistent. This module loads no torch."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from sentencepiece import SentencePieceProcessor

from conceptlab.errors import InputError
from conceptlab.files import read_json
from conceptlab.modeling.quantization import QUANTIZATION_REMEDY

_TOKENIZER_FILES = ("tokenizer.json", "*.model", "vocab.json", "vocab.txt", "tekken.json")
# Tensors that checkpoints carry, and on which no next-token distribution of a text depends.
_AUXILIARY_TENSOR = re.compile(
    r"""
    (attn|attention)\.(bias|masked_bias|causal_mask)$       # constants, which are recomputed
    | \.(inv_freq|cos_cached|sin_cached|position_ids)$
    | \.[kv]_scale$ | \.kv_scale$                           # scales of an FP8 key-value cache
    | (^|\.)(embed_)?(vision|visual|image|audio|speech|multi_modal|mm_projector|vqmodel)
    | (^|\.)(mtp|v_head)                                    # multi-token and value heads
    """,
    re.VERBOSE,
)


def check_model_directory(directory: Path) -> None:
    if (directory / "adapter_config.json").exists():
        raise InputError(
            f"{directory} has adapter_config.json beside its weights, so transformers would apply "
            "that adapter on top of them. Merge it first if it is not merged, and move it away."
        )
    config = read_model_json(directory / "config.json")
    _check_weights(directory)
    if not any(any(directory.glob(pattern)) for pattern in _TOKENIZER_FILES):
        raise InputError(f"{directory} has no tokenizer; expected one of {_TOKENIZER_FILES}.")
    embedding_count = (config.get("text_config") or config).get("vocab_size")
    if embedding_count:
        _check_vocabulary(directory, embedding_count)


def check_loading_report(
    directory: Path | str, text_config: Mapping[str, Any], report: Mapping[str, Any]
) -> None:
    """Raise unless the checkpoint's tensors and the text model's parameters correspond.

    `report` is the loading info of `from_pretrained`, which omits what the class itself ignores.
    """
    if unused := _list_unused_tensors(report["unexpected_keys"], text_config):
        is_quantized = any(re.search(r"scale|qweight|qzeros", name) for name in unused)
        raise InputError(
            f"The model in {directory} has {len(unused)} tensor(s) that its config.json leaves "
            f"unused, such as {_format_names(unused)}. "
            + (
                f"Its quantization format is not supported. {QUANTIZATION_REMEDY}"
                if is_quantized
                else "Use the config.json that was saved with these weights."
            )
        )
    if missing := report["missing_keys"]:
        raise InputError(
            f"The model in {directory} lacks weights, such as {_format_names(missing)}."
        )
    if report["mismatched_keys"]:
        name, shape, expected_shape = min(report["mismatched_keys"])
        raise InputError(
            f"The model in {directory} has {name}.shape={tuple(shape)}, but its config.json "
            f"implies {tuple(expected_shape)}."
        )


def _list_unused_tensors(names: Collection[str], text_config: Mapping[str, Any]) -> list[str]:
    """Omit auxiliary tensors, and the multi-token prediction layers that follow the last layer."""
    start = text_config.get("num_hidden_layers") or 0
    count = text_config.get("num_nextn_predict_layers") or text_config.get("num_mtp_layers") or 0
    layers = [f"layers.{index}." for index in range(start, start + count)]
    return [
        name
        for name in names
        if not (_AUXILIARY_TENSOR.search(name) or any(layer in name for layer in layers))
    ]


def _format_names(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:3])


def read_model_json(path: Path) -> Any:
    try:
        return read_json(path)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is missing or corrupt: {error}") from None


def list_weight_files(directory: Path) -> list[Path]:
    index, names = directory / "model.safetensors.index.json", {"model.safetensors"}
    if index.exists() and not (directory / "model.safetensors").exists():
        names = set(read_model_json(index)["weight_map"].values())
    return [directory / name for name in sorted(names)]


def _check_weights(directory: Path) -> None:
    for path in list_weight_files(directory):
        try:
            with safe_open(path, "numpy"):  # compares the header with the file's size
                pass
        except (OSError, SafetensorError) as error:
            raise InputError(f"{path} is missing or incomplete: {error}") from None


def _check_vocabulary(directory: Path, embedding_count: int) -> None:
    if (path := directory / "tokenizer.json").exists():
        max_id = _read_max_token_id(path)
    elif (path := directory / "tokenizer.model").exists():
        max_id = _count_pieces(path) - 1
    else:
        return
    if max_id >= embedding_count:
        raise InputError(
            f"{path} has token ids up to {max_id}, but config.json has "
            f"vocab_size={embedding_count}. Use the tokenizer that the model was trained with."
        )


def _read_max_token_id(path: Path) -> int:
    """Special tokens may lack an embedding, since no text is encoded as one."""
    tokenizer = read_model_json(path)
    vocabulary, added = tokenizer["model"]["vocab"], tokenizer.get("added_tokens", [])
    ids = {*(vocabulary.values() if isinstance(vocabulary, dict) else range(len(vocabulary)))}
    ids |= {token["id"] for token in added}
    ids -= {token["id"] for token in added if token["special"]}
    return int(max(ids))


def _count_pieces(path: Path) -> int:
    try:
        return len(SentencePieceProcessor(model_file=str(path)))
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a SentencePiece model, and there is no tokenizer.json: {error}"
        ) from None
