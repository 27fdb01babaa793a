"""The code that a stage depends on, hashed without comments, docstrings or formatting."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from conceptlab.files import hash_file, hash_json

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# These schedule, store and log. No number depends on them.
_EXCLUDED_MODULES = (
    *("conceptlab.errors", "conceptlab.files", "conceptlab.progress"),
    *("conceptlab.pipeline", "conceptlab.store", "conceptlab.runtime.job"),
    *("conceptlab.training.checkpoint", "conceptlab.training.metrics"),
    *("conceptlab.training.tracking", "conceptlab.config.tracking"),
)
_ASSET_SUFFIXES = (".html", ".js", ".css", ".csv")
# A library whose data files are read without importing it.
_DATA_DISTRIBUTION = re.compile(rb'metadata\.distribution\("([\w.-]+)"\)')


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
        except (OSError, SyntaxError):
            return False


def collect_source_files(script: Path, modules: Iterable[str] = ()) -> dict[str, SourceFile]:
    """Return `script`, `modules`, all conceptlab modules that they import, and their assets."""
    files: dict[str, SourceFile] = {}
    pending = [(script.name, script), *_resolve_modules(modules)]
    while pending:
        name, path = pending.pop()
        if name not in files:
            files[name], dependencies = _describe_file(name, path)
            pending += dependencies
    return files


def hash_source_files(files: dict[str, SourceFile]) -> str:
    return hash_json({name: file.syntax_digest for name, file in files.items()})


@cache
def _describe_file(name: str, path: Path) -> tuple[SourceFile, list[tuple[str, Path]]]:
    content_digest = hash_file(path)
    syntax_digest, imports = _parse_source(path)
    package = name.split(".") if path.name == "__init__.py" else name.split(".")[:-1]
    modules = [
        ".".join([*package[: len(package) - level + 1], *filter(None, [module])])
        if level
        else module
        for level, module in imports
    ]
    assets = [path.with_suffix(suffix) for suffix in _ASSET_SUFFIXES if path.suffix == ".py"]
    dependencies = [(name + asset.suffix, asset) for asset in assets if asset.is_file()]
    top_level = {module.partition(".")[0] for module in modules}
    top_level.update(name.decode() for name in _DATA_DISTRIBUTION.findall(path.read_bytes()))
    file = SourceFile(str(path), content_digest, syntax_digest, frozenset(top_level))
    return file, [*dependencies, *_resolve_modules(modules)]


def _resolve_modules(names: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """Yield the files of `names` and of their parent packages, below the top-level one."""
    for name in names:
        top, *parts = name.split(".")
        if top != "conceptlab" or f"{name}.".startswith(tuple(f"{m}." for m in _EXCLUDED_MODULES)):
            continue
        for length in range(1, len(parts) + 1):
            stem = PACKAGE_DIRECTORY.joinpath(*parts[:length])
            for path in filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")):
                yield ".".join([top, *parts[:length]]), path


def _parse_source(path: Path) -> tuple[str, list[tuple[int, str]]]:
    """Return the syntax digest of `path`, and its imports as (relative level, module) pairs."""
    if path.suffix != ".py":
        return hash_file(path), []
    tree, imports = ast.parse(path.read_bytes()), []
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
