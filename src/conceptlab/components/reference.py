"""Finding a component's function, its docstring and its defaults, without running its file."""

import ast
import importlib.util
import inspect
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple

from conceptlab.errors import InputError, suggest_choices

PACKAGE_DIRECTORY = Path(__file__).parents[1]


class Kind(NamedTuple):
    group: str
    """The package of the built-in components, and the entry point group of installed ones."""
    function_name: str
    """The function of a built-in component's module."""

    def list_built_in_names(self) -> list[str]:
        paths = PACKAGE_DIRECTORY.joinpath(self.group.rpartition(".")[2]).glob("[a-z]*.py")
        return sorted(path.stem for path in paths)


OBJECTIVE = Kind("conceptlab.objectives", "build_terms")
SOURCE = Kind("conceptlab.sources", "propose_substitutes")
METRIC = Kind("conceptlab.metrics", "score_rows")


@dataclass(frozen=True)
class Component:
    reference: str
    path: Path
    function_name: str
    module_name: str | None = None
    """None for a file that is named by its path."""

    @property
    def is_built_in(self) -> bool:
        return self.path.is_relative_to(PACKAGE_DIRECTORY)

    @property
    def import_root(self) -> Path:
        """The directory from which this component's local imports start."""
        depth = (self.module_name or "").count(".")
        return self.path.parents[depth + bool(self.module_name and self.path.stem == "__init__")]

    @property
    def description(self) -> str:
        """The first paragraph of the function's docstring, on one line."""
        definition = self._find_definition()
        text = (definition and ast.get_docstring(definition)) or ""
        return " ".join(inspect.cleandoc(text).partition("\n\n")[0].split())

    def drop_default_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return the settings that differ from a literal default, which the code's hash covers."""
        defaults, definition = {}, self._find_definition()
        arguments = definition.args if definition else ast.arguments()
        for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
            with suppress(ValueError):
                defaults[argument.arg] = ast.literal_eval(default or "_")
        return {
            name: value
            for name, value in sorted(settings.items())
            if name not in defaults or value != defaults[name]
        }

    def _find_definition(self) -> ast.FunctionDef | None:
        """Return None for a function that its module imports or computes."""
        nodes = reversed(parse_file(self.path).body)
        functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
        return next((node for node in functions if node.name == self.function_name), None)


def parse_file(path: Path) -> ast.Module:
    return _parse_text(path.read_bytes(), path)


@cache
def _parse_text(text: bytes, path: Path) -> ast.Module:
    try:
        return ast.parse(text, path)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: SyntaxError: {error.msg}") from None


def find_component(kind: Kind, reference: str) -> Component:
    """`reference` is a built-in name, an entry point's name, `file.py:name` or `module:name`."""
    location, separator, function_name = reference.rpartition(":")
    if not separator:
        return _find_named_component(kind, reference)
    if not location.endswith(".py"):
        return Component(reference, _find_module(reference, location), function_name, location)
    if not (path := Path(location).expanduser().absolute()).is_file():
        raise InputError(f"{reference!r} names the file {path}, which is missing.")
    return Component(reference, path, function_name)


@cache
def _find_named_component(kind: Kind, name: str) -> Component:
    built_in_names = kind.list_built_in_names()
    if name in built_in_names:
        module_name, function_name = f"{kind.group}.{name}", kind.function_name
    elif name in (installed := entry_points(group=kind.group)).names:
        module_name, function_name = installed[name].module, installed[name].attr
    else:
        raise InputError(
            f"{name!r} is unknown. {suggest_choices(name, [*built_in_names, *installed.names])} "
            "Name a function of your own as `file.py:name` or `package.module:name`."
        )
    return Component(name, _find_module(name, module_name), function_name, module_name)


def _find_module(reference: str, name: str) -> Path:
    """Unlike `importlib.util.find_spec`, this imports no parent package."""
    top, *parts = name.split(".")
    spec = importlib.util.find_spec(top) if top else None
    for part in parts:
        directories = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, [*directories]) if directories else None
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        raise InputError(f"{reference!r} names the module {name!r}, which is not installed.")
    return Path(spec.origin)
