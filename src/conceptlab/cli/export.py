"""`conceptlab export`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from conceptlab.errors import InputError
from conceptlab.files import create_directory_atomically, read_json
from conceptlab.pipeline.paths import PARENT_RULES


def export_model(
    model: Annotated[Path, typer.Argument(help="A directory under adapters/ or fine_tuned/.")],
    output: Annotated[Path, typer.Argument(help="A new directory.")],
    adapter: Annotated[
        bool, typer.Option("--adapter", help="Write one adapter instead of a merged model.")
    ] = False,
) -> None:
    """Write a model for plain transformers or PEFT, with a model card."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # merging is exact only in the CPU's fp32
    from conceptlab.cli.inference import ModelArtifact
    from conceptlab.modeling.export import export_adapter, export_merged, export_tokenizer
    from conceptlab.report.model_card import render_model_card

    artifact = ModelArtifact.open(model, *PARENT_RULES, "fine_tune")
    if output.exists():
        raise InputError(f"{output} already exists. Name a new directory.")
    metrics_path, base = artifact.directory / "metrics.json", artifact.resolve_base_directory()
    settings = artifact.settings | {"quantization": artifact.quantization}
    provenance = artifact.provenance | {"settings": settings}
    if (
        Path(artifact.base.name).expanduser().resolve() != base
        and artifact.base.revision != base.name
    ):
        provenance = provenance | {"model": provenance["model"] | {"name": str(base)}}
    with create_directory_atomically(output) as directory:
        if adapter:
            export_adapter(artifact.list_stack(), directory, provenance["model"]["name"])
        else:
            export_merged(base, artifact.quantization, artifact.list_stack(), directory)
        export_tokenizer(base, directory)
        metrics = read_json(metrics_path) if metrics_path.exists() else None
        card = render_model_card(
            provenance, metrics, is_adapter=adapter, directory=artifact.directory
        )
        (directory / "README.md").write_text(card, encoding="utf-8")
    print(f"Wrote {output}. Its README.md says how to load it.")
