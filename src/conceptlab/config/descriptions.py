"""A component in words: its docstring, and the settings that differ from its defaults."""

from collections.abc import Collection, Mapping
from typing import Any

from conceptlab.components.reference import Component
from conceptlab.config.study import Study


def describe_component(
    component: Component, settings: Mapping[str, Any], swept_names: Collection[str] = ()
) -> str:
    """The values of `swept_names` differ between a sweep's points, so they are not stated."""
    values = component.drop_default_settings(dict(settings)) | dict.fromkeys(swept_names)
    parts = [f"{n} (swept)" if n in swept_names else f"{n}={v}" for n, v in values.items()]
    text = component.description or f"Computed by {component.reference}."
    return f"{text} Settings: {', '.join(parts)}." if parts else text


def describe_metric(name: str, study: Study) -> str:
    metric = study.catalog.metrics[name]
    swept_names = _list_swept_names(study, f"catalog.metrics.{name}.")
    return describe_component(metric.component, metric.settings, swept_names)


def _list_swept_names(study: Study, prefix: str) -> list[str]:
    return [key.removeprefix(prefix) for key in study.sweep if key.startswith(prefix)]
