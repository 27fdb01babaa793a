"""A hash of everything besides the texts that can change an annotation."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from conceptlab.components.reference import Component
from conceptlab.files import expand_path, get_file_format, hash_file, hash_json
from conceptlab.integrations.annotate_batches import Annotator
from conceptlab.integrations.concept_source import ConceptSource
from conceptlab.store.code import (
    SourceFile,
    collect_component_files,
    collect_source_files,
    hash_source_files,
)
from conceptlab.store.libraries import resolve_versions

# Their set for a target does not depend on the other targets of its batch.
_BATCH_INDEPENDENT_KINDS = ("file", "llm", "random", "rerank", "thesaurus", "wordnet")


def compute_fingerprint(annotator: Annotator, batching: Any = None) -> str:
    """`batching` identifies the batches' boundaries, which only some sources depend on."""
    sources = [*filter(None, [annotator.source, annotator.source.imitated_source])]
    depends_on_batches = any(each.entry.kind not in _BATCH_INDEPENDENT_KINDS for each in sources)
    return hash_json(
        [
            _describe_code(collect_source_files(None, [Annotator.__module__])),
            [*map(_describe_source, sources)],
            annotator.sets.model_dump(mode="json", exclude={"max_failed_share"}),
            [annotator.language, annotator.text_column],
            batching if depends_on_batches else None,
        ]
    )


def _describe_source(source: ConceptSource) -> list[Any]:
    entry, component = source.pinned_entry, source.component
    files = collect_component_files(component) if component else _collect_files(source.function)
    if backend := getattr(entry, "backend", None):
        files |= collect_source_files(None, [f"conceptlab.concepts.backends.{backend}_backend"])
    is_loaded_from_files = component and (component.is_built_in or not component.module_name)
    return [
        _describe_code(files),
        component and component.function_name,
        # The function in memory can be older than its file, and can have a closure.
        None if is_loaded_from_files else _hash_object(source.function),
        entry.model_dump(mode="json", include=type(entry).model_fields.keys() - {"kind"}),
        {name: _describe_setting(value) for name, value in source.settings.items()},
    ]


def _describe_code(files: dict[str, SourceFile]) -> list[Any]:
    modules = {module for file in files.values() for module in file.imports}
    return [hash_source_files(files), resolve_versions(modules)]


def _collect_files(function: Callable[..., Any]) -> dict[str, SourceFile]:
    """Return the file that defines `function`, and its local imports."""
    while isinstance(function, partial):
        function = function.func
    module = inspect.getmodule(inspect.unwrap(function))
    path = Path(getattr(module, "__file__", None) or "")
    if module is None or path.suffix != ".py" or not path.is_file():  # a notebook
        return {}
    if module.__name__ != "__main__":
        return collect_component_files(Component(module.__name__, path, "", module.__name__))
    # `_hash_object` covers what a function uses of its script, whose other edits change no set.
    files = collect_component_files(Component(path.stem, path, ""))
    return {name: file for name, file in files.items() if name != path.stem}


def _describe_setting(value: Any) -> Any:
    """A file counts by its format and content."""
    if isinstance(value, Path):
        paths = filter(Path.is_file, expand_path(value))
        return [(get_file_format(path), hash_file(path)) for path in paths] or str(value)
    if isinstance(value, list | tuple):
        return [*map(_describe_setting, value)]
    return value if isinstance(value, str | int | float | None) else _hash_object(value)


def _hash_object(value: Any) -> str:
    from datasets.fingerprint import Hasher

    try:
        return Hasher.hash([value, getattr(value, "__code__", None)])
    except Exception as error:  # an object's own pickling code can raise anything
        message = f"{value!r} cannot be hashed ({error}), so its annotations are not reused."
        warnings.warn(message, stacklevel=2)
        return uuid4().hex
