"""Print docs/api.md, from the source of the names in `conceptlab.__all__`: `make format`."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).parents[1]
LINE_WIDTH = 88
INTRODUCTION = """\
<!-- Generated from the docstrings by `make format`. -->

# API reference

Each name is an attribute of `conceptlab`. [The library](library.md), [the trainer](trainer.md) and
[the laboratory](laboratory.md) have examples."""


def render_reference() -> str:
    """The source is parsed, not imported, so torch is not loaded."""
    package: Any = griffe.load("conceptlab", search_paths=[ROOT / "src"], allow_inspection=False)
    blocks = [INTRODUCTION]
    for name in sorted(map(str, package.exports), key=str.lower):
        blocks += render_object(package[name].final_target, name)
    return "\n\n".join(blocks) + "\n"


def render_object(item: Any, name: str) -> Iterator[str]:
    """Yield the Markdown blocks of a function, or of a class and its documented members."""
    yield f"{'###' if '.' in name else '##'} `{name}`"
    yield f"```python\n{format_signature(item)}\n```"
    if item.docstring:
        yield item.docstring.value
    if not item.is_class:
        return
    members = [each for key, each in item.members.items() if not key.startswith("_")]
    if attributes := [each for each in members if each.is_attribute and is_declared(each)]:
        yield "\n".join(map(format_attribute, attributes))
    if item.bases:  # its methods override a library's hooks, which users do not call
        return
    for method in (each for each in members if each.is_function and each.docstring):
        yield from render_object(method, f"{name}.{method.name}")


def is_declared(attribute: Any) -> bool:
    return bool(attribute.annotation or attribute.docstring)


def format_attribute(attribute: Any) -> str:
    annotation = f": {attribute.annotation}" if attribute.annotation else ""
    default = f" = {attribute.value}" if "class-attribute" in attribute.labels else ""
    text = f"`{attribute.name}{annotation}{default}`"
    text += " (property)" if "property" in attribute.labels else ""
    text += f". {attribute.docstring.value}" if attribute.docstring else ""
    return f"- {textwrap.indent(text, '  ').lstrip()}"


def format_signature(item: Any) -> str:
    kinds, parts = griffe.ParameterKind, list[str]()
    for parameter in (each for each in item.parameters if each.name not in ("self", "cls")):
        prefix = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind, "")
        if parameter.kind == kinds.keyword_only and not any(p.startswith("*") for p in parts):
            parts.append("*")
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default and not prefix else ""
        parts.append(f"{prefix}{parameter.name}{annotation}{default}")
    start = f"class {item.name}" if item.is_class else f"def {item.name}"
    end = f" -> {item.returns}" if item.is_function and item.returns else ""
    if not parts and item.is_class:
        return start
    if len(line := f"{start}({', '.join(parts)}){end}") <= LINE_WIDTH:
        return line
    return "\n".join([f"{start}(", *(f"    {part}," for part in parts), f"){end}"])


if __name__ == "__main__":
    print(render_reference(), end="")
