"""The code that a stage depends on, hashed without comments, docstrings or formatting."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from conceptlab.components.reference import PACKAGE_DIRECTORY, Component, parse_file
from conceptlab.files import get_cache_directory, hash_file, hash_json, read_json, write_json

# These schedule, store and log. No number depends on them.
_EXCLUDED_MODULES = (
    *("conceptlab.errors", "conceptlab.files", "conceptlab.progress"),
    *("conceptlab.pipeline", "conceptlab.store", "conceptlab.execution.job"),
    *("conceptlab.training.checkpoint", "conceptlab.training.metrics"),
    *("conceptlab.training.tracking", "conceptlab.config.tracking"),
)
_ASSET_SUFFIXES = (".html", ".js", ".css", ".csv")
# A library whose data files are read without importing it.
_DATA_DISTRIBUTION = re.compile(rb'metadata\.distribution\("([\w.-]+)"\)')
_PARSER_VERSION = (sys.version, hash_file(Path(__file__)))


class SourceFile(NamedTuple):
    path: str
    content_digest: str
    syntax_digest: str
    imports: frozenset[str] = frozenset()
    """The top-level modules that it imports."""

    def is_unchanged(self) -> bool:
        path = Path(self.path)
        try:
            return (
                hash_file(path) == self.content_digest
                or _parse_source(path)[0] == self.syntax_digest
            )
        except OSError, SyntaxError:
            return False


def collect_source_files(script: Path | None, modules: Iterable[str] = ()) -> dict[str, SourceFile]:
    """Return `script`, `modules`, all conceptlab modules that they import, and their assets."""
    files: dict[str, SourceFile] = {}
    pending = [*([(script.name, script)] if script else []), *_resolve_modules(modules)]
    while pending:
        name, path = pending.pop()
        if name not in files:
            files[name], dependencies = _describe_file(name, path)
            pending += dependencies
    return files


def collect_component_files(component: Component) -> dict[str, SourceFile]:
    """Return a component's file, its local imports, and the conceptlab modules that those import.

    Local imports are the modules beside a file, or those of an installed component's own package.
    """
    if component.is_built_in:
        return collect_source_files(None, [component.module_name or ""])
    root, package = component.import_root, (component.module_name or "").partition(".")[0]
    files: dict[str, SourceFile] = {}
    own_modules: list[str] = []
    pending = [*_resolve_paths(root, component.module_name or "")]
    pending = pending or [(component.path.stem, component.path)]
    while pending:
        name, path = pending.pop()
        if name not in files:
            parse_file(path)  # a syntax error names its line
            files[name], modules = _read_file(name, path)
            own_modules += modules
            local = (each for each in modules if package in ("", each.partition(".")[0]))
            pending += [pair for each in local for pair in _resolve_paths(root, each)]
    return files | collect_source_files(None, own_modules)


def hash_source_files(files: dict[str, SourceFile]) -> str:
    return hash_json({name: file.syntax_digest for name, file in files.items()})


@cache
def _describe_file(name: str, path: Path) -> tuple[SourceFile, list[tuple[str, Path]]]:
    file, modules = _read_file(name, path)
    assets = [path.with_suffix(suffix) for suffix in _ASSET_SUFFIXES if path.suffix == ".py"]
    dependencies = [(name + asset.suffix, asset) for asset in assets if asset.is_file()]
    return file, [*dependencies, *_resolve_modules(modules)]


def _read_file(name: str, path: Path) -> tuple[SourceFile, list[str]]:
    """Return the digests of the module `name`, and the absolute names that it imports."""
    content_digest = hash_file(path)
    syntax_digest, imports = _parse_source(path)
    package = name.split(".") if path.name == "__init__.py" else name.split(".")[:-1]
    modules = [
        ".".join([*package[: len(package) - level + 1], *filter(None, [module])])
        if level
        else module
        for level, module in imports
    ]
    top_level = {module.partition(".")[0] for module in modules}
    top_level.update(name.decode() for name in _DATA_DISTRIBUTION.findall(path.read_bytes()))
    file = SourceFile(str(path), content_digest, syntax_digest, frozenset(top_level))
    return file, modules


def _resolve_modules(names: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """Yield the files of `names` and of their parent packages, below the top-level one."""
    excluded_prefixes = tuple(f"{module}." for module in _EXCLUDED_MODULES)
    for name in names:
        if name.startswith("conceptlab.") and not f"{name}.".startswith(excluded_prefixes):
            yield from [*_resolve_paths(PACKAGE_DIRECTORY.parent, name)][1:]


def _resolve_paths(root: Path, name: str) -> Iterator[tuple[str, Path]]:
    """Yield the files under `root` of the module `name` and of its parent packages."""
    parts = name.split(".") if name else []
    for length in range(1, len(parts) + 1):
        stem = "/".join([str(root), *parts[:length]])  # most candidates never need a Path
        for path in filter(os.path.isfile, (f"{stem}.py", f"{stem}/__init__.py")):
            yield ".".join(parts[:length]), Path(path)


def _parse_source(path: Path) -> tuple[str, list[tuple[int, str]]]:
    """Return the syntax digest of `path`, and its imports as (relative level, module) pairs.

    Parsing would be the largest fixed cost of planning, so results are cached by content.
    """
    if path.suffix != ".py":
        return hash_file(path), []
    source = path.read_bytes()
    key = hash_json([hashlib.sha256(source).hexdigest(), _PARSER_VERSION])
    record = get_cache_directory() / "syntax" / key
    with suppress(OSError, ValueError):
        digest, imports = read_json(record)
        return digest, [(level, module) for level, module in imports]
    result = _describe_syntax(source)
    with suppress(OSError):  # the cache may be read-only
        write_json(record, result, sync=False)
    return result


def _describe_syntax(source: bytes) -> tuple[str, list[tuple[int, str]]]:
    tree, imports = ast.parse(source), []
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            imports += [(node.level, prefix + alias.name) for alias in node.names]
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            if isinstance(statements := getattr(node, field, None), list):
                statements[:] = filter(_has_runtime_effect, statements)
                pending += statements
    # Unlike `ast.dump`, the unparsed text does not change with each Python release.
    return hash_json(ast.unparse(tree)), imports


def _has_runtime_effect(node: ast.AST) -> bool:
    if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
        return bool(node.orelse)
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return not (is_constant or isinstance(node, ast.Pass))
