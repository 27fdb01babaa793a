"""Importing a component's function, checking its settings, and locating its errors."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from conceptlab.components.reference import Component
from conceptlab.errors import DivergenceError, InputError, suggest_choices
from conceptlab.files import hash_file, hash_json

_SETTINGS_CONFIG = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
_user_files: set[Path] = set()


def load_function(component: Component) -> Callable[..., Any]:
    if not component.is_built_in:
        _user_files.add(component.path)
    with locate_user_errors():
        if component.module_name:
            module = importlib.import_module(component.module_name)
        else:
            module = _import_file(component.path, hash_file(component.path))
    function = getattr(module, component.function_name, None)
    if not callable(function):
        names = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        raise InputError(
            f"{component.path} has no function {component.function_name!r}. "
            f"{suggest_choices(component.function_name, names)}"
        )
    return function


@cache
def _import_file(path: Path, digest: str) -> ModuleType:
    """Import `path`, which can import the modules beside it."""
    name = f"{path.stem}_{hash_json([str(path), digest])[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    # Python takes bytecode for current if an edit keeps the file's size and second.
    previous, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        spec.loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = previous
    return module


@cache
def build_settings_model(function: Callable[..., Any]) -> type[BaseModel]:
    """Return a model of the keyword-only parameters. Other annotations are never evaluated."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    parameters = [p for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY]
    annotations = {p.name: Any if p.annotation is p.empty else p.annotation for p in parameters}
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    types = get_type_hints(
        SimpleNamespace(__annotations__=annotations), namespace, include_extras=True
    )
    # Aliases allow settings whose names Pydantic reserves, such as `copy`.
    fields: dict[str, Any] = {
        f"field_{p.name}": (
            types[p.name],
            Field(... if p.default is p.empty else p.default, alias=p.name),
        )
        for p in parameters
    }
    return create_model("Settings", __config__=_SETTINGS_CONFIG, **fields)


def validate_settings(function: Callable[..., Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return every setting of `function`, converted to its annotated type."""
    model = build_settings_model(function)
    names = [str(field.alias) for field in model.model_fields.values()]
    errors = [
        f"Unknown key {name!r}. {suggest_choices(name, names) if names else 'It has no settings.'}"
        for name in settings
        if name not in names
    ]
    try:
        values = model.model_validate(dict(settings))
    except ValidationError as error:
        errors += [_format_error(each) for each in error.errors()]
    if errors:
        raise InputError(" ".join(errors))
    return {name: getattr(values, f"field_{name}") for name in names}


def _format_error(error: Mapping[str, Any]) -> str:
    location = ".".join(map(str, error["loc"]))
    if error["type"] == "missing":
        return f"{location}: This key is required."
    return f"{location}: {error['msg']}, but it is {error['input']!r}."


def bind_settings(component: Component, settings: Mapping[str, Any]) -> partial[Any]:
    """Return the component's function with its validated `settings` applied."""
    function = load_function(component)
    try:
        return partial(function, **validate_settings(function, settings))
    except InputError as error:
        raise InputError(f"The settings of {component.reference} are not valid. {error}") from None


@contextmanager
def locate_user_errors() -> Iterator[None]:
    """Raise an error that passed through a user's component as one that names its file and line."""
    try:
        yield
    except Exception as error:
        paths = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
        directories = {path.parent for path in _user_files.intersection(paths)}
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename).parent in directories
        ]
        if not frames or isinstance(error, DivergenceError | FloatingPointError):
            raise
        frame = frames[-1]
        raise InputError(
            f"{frame.filename}, line {frame.lineno}, in {frame.name}: "
            f"{type(error).__name__}: {error}"
        ) from error
