"""Writes config/schema.json, for editors: `make format` keeps it current."""

import json
from typing import Any

from conceptlab.components.reference import METRIC, OBJECTIVE, SOURCE, Kind
from conceptlab.config.reference import get_settings_model
from conceptlab.config.study import Study


def _build_conditions(kind: Kind, key: str, section: dict[str, Any]) -> list[dict[str, Any]]:
    """Return conditions that limit `section` to the settings of the built-in that `key` names."""
    conditions = []
    for name in kind.list_built_in_names():
        settings = get_settings_model(kind, name).model_json_schema()["properties"]
        for setting_name, field in settings.items():
            field.pop("title", None)
            if setting_name == "path":
                field["type"] = ["array", "string"]
        properties = settings | dict.fromkeys(section["properties"], True)
        conditions.append(
            {
                "if": {"properties": {key: {"const": name}}, "required": [key]},
                "then": {"properties": properties, "additionalProperties": False},
            }
        )
    return conditions


def render_schema() -> str:
    """Return the JSON Schema of a config file, which may leave out any key that it inherits."""
    schema = Study.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        section.pop("required", None)
        section.setdefault("additionalProperties", False)
        for name, field in section["properties"].items():
            field.pop("title", None)
            if name in ("files", "columns") and field.get("type") == "array":
                field["type"] = ["array", "string"]
            if name in ("labels", "values"):
                field.get("anyOf", [field])[0]["items"] = {"type": ["string", "number"]}
    catalog = schema["$defs"]["Catalog"]["properties"]
    for name, kind, key in (
        ("variants", OBJECTIVE, "objective"),
        ("sources", SOURCE, "kind"),
        ("metrics", METRIC, "kind"),
    ):
        entry = catalog[name]["additionalProperties"]
        choices = entry.get("oneOf", [entry])
        catalog[name]["additionalProperties"] = {"anyOf": choices}
        for choice in choices:
            section = schema["$defs"][choice["$ref"].rpartition("/")[2]]
            if section["additionalProperties"]:
                section["allOf"] = _build_conditions(kind, key, section)
    schema["properties"]["sweep"]["additionalProperties"] = {"type": ["array", "object"]}
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(header | schema, indent=1) + "\n"


if __name__ == "__main__":
    print(render_schema(), end="")
