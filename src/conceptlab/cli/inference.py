"""A model that a study has made, identified by its directory and provenance."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from transformers.utils import logging

from conceptlab.config.training import LOCAL_MODEL_FILES, Model
from conceptlab.data.hub import resolve_model_directory
from conceptlab.errors import InputError
from conceptlab.files import hash_file, hash_json, read_json
from conceptlab.modeling.adapters import ADAPTER_WEIGHTS_FILE, FULL_WEIGHTS_FILE, read_adapter
from conceptlab.modeling.export import split_stack
from conceptlab.modeling.loading import load_tokenizer
from conceptlab.modeling.quantization import get_trained_quantization
from conceptlab.modeling.tokenization import Encoder
from conceptlab.pipeline.paths import MODEL_LOCATIONS_FILE, PARENT_RULES
from conceptlab.scoring.resident_model import ResidentModel
from conceptlab.scoring.scorer import Scorer
from conceptlab.store.migration import FORMAT_1_MODEL_FILES
from conceptlab.store.provenance import PROVENANCE_SUFFIX

DIRECTORY_PATTERNS = {
    **dict.fromkeys(PARENT_RULES, "adapters/<domain>/<variant>/seed<n>"),
    "fine_tune": "fine_tuned/<task>/<domain>/<variant>/seed<n>",
    "train_concepts": "conem/runs/<run>/<recipe>",
}
logging.disable_progress_bar()


def _check_stack(stack: list[Path]) -> list[Path]:
    if all((stack[0] / name).is_file() for name in (ADAPTER_WEIGHTS_FILE, FULL_WEIGHTS_FILE)):
        raise InputError(
            f"{stack[0]} has an adapter and a full model, from two configs. Run the whole study, "
            "which removes the one that is not planned."
        )
    return stack


@dataclass(frozen=True)
class ModelArtifact:
    directory: Path
    provenance: dict[str, Any]

    @classmethod
    def open(cls, directory: Path, *rules: str) -> Self:
        for provenance in map(read_json, directory.glob(f"*{PROVENANCE_SUFFIX}")):
            is_complete = all((directory / name).is_file() for name in provenance["outputs"])
            if provenance["rule"] in rules and is_complete:
                if cause := provenance.get("diverged"):
                    raise InputError(f"{directory} has no model: its training diverged. {cause}")
                for name, digest in provenance.get("output_digests", {}).items():
                    if hash_file(directory / name) != digest:
                        raise InputError(f"{directory / name} is corrupt. Run the study again.")
                return cls(directory.resolve(), provenance)
        patterns = " or ".join(dict.fromkeys(DIRECTORY_PATTERNS[rule] for rule in rules))
        raise InputError(
            f"{directory} holds no finished model; expected results/<study>/{patterns}."
        )

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.provenance["settings"])

    @property
    def quantization(self) -> str:
        return get_trained_quantization(self.provenance)

    @property
    def base(self) -> Model:
        return Model(**self.provenance["model"])

    def resolve_base_directory(self) -> Path:
        """A local model's name is relative to the directory in which the study was run."""
        names = [self.base.name]
        for parent in self.directory.parents:
            with suppress(OSError, ValueError):
                names += read_json(parent / MODEL_LOCATIONS_FILE)
        starts = (Path(), *self.directory.parents)
        candidates = (
            (start / Path(name).expanduser()).resolve() for name in names for start in starts
        )
        for directory in filter(Path.is_dir, dict.fromkeys(candidates)):
            for patterns in (LOCAL_MODEL_FILES, FORMAT_1_MODEL_FILES):
                files = Model(name=str(directory)).list_local_files(patterns)
                if hash_json([*map(hash_file, files)]) == self.base.revision:
                    return directory
        if self.base.local_directory:
            raise InputError(
                f"{self.base.name} has changed since {self.directory} was trained on it."
            )
        return resolve_model_directory(self.base)

    def list_stack(self) -> list[Path]:
        """Return the directory of the post-trained parent, if there is one, and then its own."""
        parent_files = {
            k: v for k, v in self.provenance["inputs"].items() if k.startswith("adapters/")
        }
        if not parent_files:
            return _check_stack([self.directory])
        root = self.directory.parents[DIRECTORY_PATTERNS["fine_tune"].count("/")]
        for name, digest in parent_files.items():
            if not (root / name).is_file() or hash_file(root / name) != digest:
                raise InputError(
                    f"{self.directory} was trained on top of {root / name}, which has changed or "
                    "is missing. Run the study again."
                )
        return _check_stack([(root / min(parent_files)).parent, self.directory])

    def load_base(self, stack: list[Path]) -> tuple[ResidentModel, Encoder]:
        directory = self.resolve_base_directory()
        parts = split_stack(directory, stack)
        base = ResidentModel.load(
            parts.weights_directory, self.quantization, external_adapter=parts.external_adapter
        )
        return base, Encoder(load_tokenizer(directory))

    def load_scorer(self, stack: list[Path]) -> tuple[Scorer, Encoder]:
        base, encoder = self.load_base(stack)
        adapters = [read_adapter(base.layout, path) for path in split_stack(Path(), stack).adapters]
        return base.create_scorer(adapters), encoder
