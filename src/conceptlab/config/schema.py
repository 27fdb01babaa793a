"""Writes config/schema.json, for editors: `make format` keeps it current."""

import json
from typing import Any

from conceptlab.config.study import Study


def render_schema() -> str:
    """Return the JSON Schema of a config file, which may leave out any key that it inherits."""
    schema = Study.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        section.pop("required", None)
        section["additionalProperties"] = False
        for name, field in section["properties"].items():
            field.pop("title", None)
            if name in ("files", "columns") and field.get("type") == "array":
                field["type"] = ["array", "string"]
            if name in ("labels", "values"):
                field.get("anyOf", [field])[0]["items"] = {"type": ["string", "number"]}
    sources: Any = schema["$defs"]["Catalog"]["properties"]["sources"]
    sources["additionalProperties"] = {"anyOf": sources["additionalProperties"]["oneOf"]}
    schema["properties"]["sweep"]["additionalProperties"] = {"type": ["array", "object"]}
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(header | schema, indent=1) + "\n"


if __name__ == "__main__":
    print(render_schema(), end="")
