"""Downloads from the Hugging Face hub, pinned to a revision."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from conceptlab.config.data import SPLITS, Hub
from conceptlab.config.training import MODEL_FILES, Model
from conceptlab.errors import InputError, suggest_choices
from conceptlab.files import hash_file, hash_json, read_json

MAX_HUB_ROWS = 200_000


def resolve_model_directory(model: Model, patterns: Sequence[str] = MODEL_FILES) -> Path:
    """Return the directory of `model`. A hub model is downloaded if it is not in the cache."""
    if model.local_directory:
        return model.local_directory
    from huggingface_hub import snapshot_download  # planning does not need it

    try:
        return Path(
            snapshot_download(
                model.name,
                revision=model.revision,
                allow_patterns=[*patterns],
                ignore_patterns="*/*",
            )
        )
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        raise InputError(
            f"The model {model.name} is not a local directory, and the hub download failed "
            f"({_summarize_error(error)}). Check the name and the network. For a gated model, "
            "accept its licence on the hub and run `hf auth login`."
        ) from None


def read_model_config(model: Model) -> dict[str, Any]:
    """Return the `config.json` of `model` without downloading its weights."""
    path = resolve_model_directory(model, ["config.json"]) / "config.json"
    if not path.is_file():
        raise InputError(f"The model {model.name} has no config.json.")
    if model.local_directory and not any(model.local_directory.glob("model*.safetensors")):
        raise InputError(f"{model.name} has no safetensors weights. Pickled ones are not loaded.")
    return dict(read_json(path))


def resolve_dataset_revision(hub: Hub) -> str | None:
    """Return the commit that `hub` currently resolves to, or None for a local directory."""
    if Path(hub.id).is_dir():
        return None
    from huggingface_hub import HfApi

    try:
        return HfApi().dataset_info(hub.id, revision=hub.revision, timeout=20).sha
    except Exception as error:
        raise _describe_dataset_error(hub, error) from None


def _describe_dataset_error(hub: Hub, error: Exception) -> InputError:
    return InputError(
        f"The hub request failed for the data set {hub.id} ({_summarize_error(error)}). "
        "Check the name and the network, or give its entry local `files`."
    )


def _summarize_error(error: Exception) -> str:
    summary = str(error).partition("\n")[0].partition(". ")[0]
    return f"{type(error).__name__}: {summary}"


def pin_model(model: Model) -> Model:
    """Return `model` with `revision` set to its hub commit, or to the hash of its local files."""
    if model.local_directory:
        return Model(
            name=model.name, revision=hash_json([*map(hash_file, model.list_local_files())])
        )
    return Model(name=model.name, revision=resolve_model_directory(model).name)


def download_dataset(
    hub: Hub, directory: Path, label_column: str | None = None, labels: Sequence[str] = ()
) -> str | None:
    """Write `<split>.parquet` for each split that `hub` names, and return the revision.

    A split past MAX_HUB_ROWS is sampled, since hub files are often sorted by label.
    """
    import datasets  # slow to import, and model downloads do without it

    revision = resolve_dataset_revision(hub)
    try:
        loaded = datasets.load_dataset(
            hub.id, hub.config, data_files=hub.data_files, revision=revision
        )
    except Exception as error:
        raise _describe_dataset_error(hub, error) from None
    for split in SPLITS:
        name = getattr(hub, split)
        if name is None:
            continue
        if name not in loaded:
            raise InputError(f"{hub.id} has no split {name!r}. {suggest_choices(name, loaded)}")
        rows = loaded[name]
        if len(rows) > MAX_HUB_ROWS:
            rows = rows.shuffle(seed=0).select(range(MAX_HUB_ROWS))
        table = rows.to_pandas()
        # The data set's own class names outrank the numbers in the configuration.
        names = getattr(rows.features.get(label_column), "names", [])
        if names and {n.lower() for n in names} <= {label.lower() for label in labels}:
            table[label_column] = table[label_column].map(dict(enumerate(names)))
        table.to_parquet(directory / f"{split}.parquet", index=False)
    return revision
