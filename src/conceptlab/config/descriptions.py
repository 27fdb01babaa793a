"""A component in words: its docstring, and the settings that differ from its defaults."""

from collections.abc import Iterable, Mapping
from typing import Any

from conceptlab.components.reference import Component


def describe_component(
    component: Component, settings: Mapping[str, Any], swept_names: Iterable[str] = ()
) -> str:
    """The values of `swept_names` differ between a sweep's points, so they are not stated."""
    values = component.drop_default_settings(dict(settings))
    parts = {name: f"{name}={value}" for name, value in values.items()}
    parts |= {name: f"{name} (swept)" for name in swept_names}
    text = component.description or f"Computed by {component.reference}."
    return f"{text} Settings: {', '.join(parts.values())}." if parts else text
