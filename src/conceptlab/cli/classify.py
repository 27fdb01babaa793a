"""`conceptlab classify`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from conceptlab.config.data import CellFormat
from conceptlab.errors import InputError, suggest_choices

if TYPE_CHECKING:
    import pandas as pd

    from conceptlab.cli.inference import ModelArtifact


def classify_texts(
    model: Annotated[Path, typer.Argument(help="A directory under fine_tuned/ or conem/runs/.")],
    more_texts: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    file: Annotated[
        Path | None, typer.Option(help="A file with the task's columns; for CONEM, `text`.")
    ] = None,
    text: Annotated[
        str | None, typer.Option(metavar="TEXT...", help="One row: a text for each column.")
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(help="For a Combined CONEM run: use this data set's prompts.")
    ] = None,
    prompt: Annotated[
        list[str] | None, typer.Option(help="For CONEM: one label's concepts. Repeat it.")
    ] = None,
) -> None:
    """Label new text with a fine-tuned model or a CONEM run, and print CSV."""
    if (file is None) == (text is None) or (file and more_texts):
        raise InputError("Give either --file or --text.")
    if dataset and prompt:
        raise InputError("Give either --dataset or --prompt.")
    from conceptlab.cli.inference import ModelArtifact
    from conceptlab.report.table import render_escaped_csv

    artifact = ModelArtifact.open(model, "fine_tune", "train_concepts")
    source = file or [text or "", *(more_texts or [])]
    if artifact.provenance["rule"] == "train_concepts":
        rows = _classify_with_concepts(artifact, source, _select_prompts(artifact, dataset, prompt))
    elif dataset or prompt:
        raise InputError("--dataset and --prompt apply only to a CONEM run.")
    else:
        rows = _classify_with_tuned_model(artifact, source)
    sys.stdout.write(render_escaped_csv(rows.reset_index(allow_duplicates=True)))


def _classify_with_tuned_model(artifact: ModelArtifact, source: Path | list[str]) -> pd.DataFrame:
    from conceptlab.downstream.classification import classify
    from conceptlab.downstream.prompts import PromptEncoder, PromptTemplate

    template = PromptTemplate(**artifact.settings["wording"])
    cell_format = _read_cell_format(artifact, artifact.settings["identity"]["task"])
    rows = _read_rows(source, list(template.columns), cell_format)
    scorer, encoder = artifact.load_scorer(artifact.list_stack())
    answers = classify(scorer, PromptEncoder(encoder, template), rows.to_numpy().tolist())
    return rows.assign(label=answers.most_probable.to_numpy(), answer=answers.answer.to_numpy())


def _classify_with_concepts(
    artifact: ModelArtifact, source: Path | list[str], entry: dict[str, Any]
) -> pd.DataFrame:
    from conceptlab.conem.classification import get_truncated_texts, score_with_concepts
    from conceptlab.conem.embeddings import ConceptTable, LabelPrompts

    prompts = LabelPrompts.from_entry(entry)
    rows = _read_rows(source, ["text"], _read_cell_format(artifact, entry["name"]))
    base, encoder = artifact.load_base([])
    composition = artifact.settings["recipe"]["composition"]
    table = ConceptTable.load(artifact.directory / "embeddings.safetensors", composition)
    scorer = base.create_scorer(extra_inputs=table.to(base.model.device))
    columns = rows.assign(texts=rows.to_numpy().tolist())
    texts = get_truncated_texts(encoder, columns, artifact.settings["max_tokens"])
    scores = score_with_concepts(scorer, encoder, table, prompts, texts)
    return rows.assign(label=[prompts.labels[index] for index in scores.argmax(1).tolist()])


def _select_prompts(
    artifact: ModelArtifact, dataset: str | None, prompts: list[str] | None
) -> dict[str, Any]:
    from conceptlab.config.conem import parse_concepts

    datasets = {entry["name"]: entry for entry in artifact.settings["datasets"]}
    first, *others = datasets.values()
    if not prompts:
        if dataset not in datasets and (dataset or others):
            raise InputError(f"Name a --dataset of this run. {suggest_choices(dataset, datasets)}")
        return dict(datasets.get(dataset, first))
    known = sorted(artifact.settings["inventory"])
    for word in (word for text in prompts for word in text.replace("><", "> <").split()):
        if word not in known:
            raise InputError(
                f"{word!r} is not a concept of this run. {suggest_choices(word, known)}"
            )
    if len({frozenset(parse_concepts(text)) for text in prompts}) < 2:
        raise InputError("Give a different --prompt for each of at least two labels.")
    return {**first, "concepts": "", "labels": prompts, "label_concepts": prompts}


def _read_cell_format(artifact: ModelArtifact, name: str) -> CellFormat:
    """Return how the training rows of the task or data set `name` were read from their cells."""
    from conceptlab.files import read_json
    from conceptlab.store.provenance import get_provenance_path

    inputs = artifact.provenance["inputs"]
    rows_path = next(p for p in map(Path, inputs) if p.parts[-2:] == (name, "rows.parquet"))
    digest = inputs[str(rows_path)]
    for parent in artifact.directory.parents:
        with suppress(FileNotFoundError):
            provenance = read_json(get_provenance_path(parent / rows_path))
            # Format 1 records no digests.
            if provenance.get("output_digests", {}).get(rows_path.name, digest) == digest:
                settings = provenance["settings"]["task"]
                return CellFormat(
                    **{k: settings[k] for k in CellFormat.model_fields if k in settings}
                )
    raise InputError(
        f"{artifact.directory} was trained on its study's {rows_path}, whose provenance has "
        "changed or is missing. It records `replace` and `text_format`. Run the study again."
    )


def _read_rows(
    source: Path | list[str], columns: list[str], cell_format: CellFormat
) -> pd.DataFrame:
    """Return the non-empty rows of a file, or one row of texts, indexed by row number."""
    import pandas as pd

    from conceptlab.data.cells import clean_cell
    from conceptlab.data.table_reader import read_strings

    if isinstance(source, Path):
        rows = read_strings(source, columns)
    elif len(source) == len(columns):
        rows = pd.DataFrame([source], columns=columns, index=[1])
    else:
        raise InputError(f"--text takes one text for each of {columns}. Put each in quotes.")
    rows = rows.map(clean_cell, cell_format=cell_format)
    rows = rows[(rows != "").any(axis=1)]
    if rows.empty:
        raise InputError("There is no text to classify.")
    return rows.rename_axis("row")
