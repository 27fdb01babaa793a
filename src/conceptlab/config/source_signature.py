"""What a source's signature declares, read without importing its file."""

import ast
import re
from collections.abc import Iterator

from conceptlab.components.reference import Component, parse_file
from conceptlab.errors import InputError


def get_input_name(component: Component) -> str | None:
    """Return the name of the positional parameter after `targets`, which selects a stage."""
    arguments = _find_arguments(component)
    return next((each.arg for each in [*arguments.posonlyargs, *arguments.args][1:]), None)


def iter_file_settings(component: Component) -> Iterator[tuple[str, bool]]:
    """Yield each setting that is annotated with `Path`, and whether it is a list of paths."""
    arguments = _find_arguments(component)
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        annotation = argument.annotation
        match annotation:
            case ast.Subscript(ast.Name("Annotated"), ast.Tuple([inner, *_])):
                annotation = inner
        names = re.findall(r"\w+", ast.unparse(annotation) if annotation else "")
        if not {"Path", "FilePath"}.intersection(names):
            continue
        if default and ast.unparse(default) != "None":
            raise InputError(
                f"{component.path}, line {argument.lineno}: the file setting {argument.arg!r} has "
                "a default, whose content would be in no key. Set it in the config instead."
            )
        yield argument.arg, bool({"list", "Sequence"}.intersection(names))


def _find_arguments(component: Component) -> ast.arguments:
    for node in reversed(parse_file(component.path).body):
        if isinstance(node, ast.FunctionDef) and node.name == component.function_name:
            return node.args
    return ast.arguments()
