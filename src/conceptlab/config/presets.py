"""What a user's config inherits from config/config.yaml, which holds the papers' study."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

# An entry that sets all of these describes other data than a built-in entry of its name.
_DESCRIBING_KEYS = {"files", "columns", "label_column", "labels"}
_CODING_DEFAULTS: dict[str, Any] = {"values": None, "group_column": None, "replace": {}}


def resolve_config(paper: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `overrides` on top of `paper`, without the paper's choices that do not apply."""
    config = deepcopy(dict(paper))
    if "model" in overrides or "evidence" in overrides:
        del config["evidence"]
    for kind in ("tasks", "datasets"):
        for name, entry in _get_section(overrides, "catalog", kind).items():
            if name in config["catalog"][kind] and _DESCRIBING_KEYS.issubset(_get_section(entry)):
                config["catalog"][kind][name] |= _CODING_DEFAULTS
    domains = overrides.get("domains")
    has_own_corpora = isinstance(domains, list) and _get_section(overrides, "catalog", "corpora")
    if has_own_corpora and not all(name in overrides["domains"] for name in paper["domains"]):
        config.pop("evidence", None)
        config = _merge(config, _infer_choices(paper, overrides))
    return _merge(config, overrides)


def _infer_choices(paper: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults of a study on the user's own corpora: only what its config mentions."""
    has_context = "context" in _get_section(overrides, "roles") or "llm" in _get_section(
        overrides, "catalog", "sources"
    )
    variants = overrides.get("variants", [])
    has_context = has_context or "_context" in str(variants)
    has_conem = _get_section(overrides, "conem").get("datasets")
    has_paper_domain = any(name in overrides["domains"] for name in paper["domains"])
    return {
        "parts": paper["parts"] if has_conem else ["ncp"],
        "quantization": "none" if "model" in overrides else paper["quantization"],
        "variants": [name for name in paper["variants"] if has_context or "context" not in name],
        "roles": {} if has_context else {"context": paper["roles"]["dictionary"]},
        "tasks": [*_get_section(overrides, "catalog", "tasks")],
        "next_word_prompts": paper["next_word_prompts"] if has_paper_domain else [],
        "conem": {"held_out": []} if has_conem else {},
    }


def _get_section(config: Any, *keys: str) -> Mapping[str, Any]:
    """Return the mapping under `keys`, or an empty one. Validation reports wrong types later."""
    if not isinstance(config, Mapping):
        return {}
    return _get_section(config.get(keys[0]), *keys[1:]) if keys else config


def _merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    return dict(base) | {
        key: _merge(_get_section(base, key), value) if isinstance(value, Mapping) else value
        for key, value in overrides.items()
    }
