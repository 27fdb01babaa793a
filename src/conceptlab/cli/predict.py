"""`conceptlab predict`."""

from pathlib import Path
from typing import Annotated

import typer

from conceptlab.cli.planning import format_table
from conceptlab.pipeline.paths import PARENT_RULES


def print_next_words(
    text: Annotated[str, typer.Argument(help="The beginning of a sentence.")],
    models: Annotated[list[Path], typer.Argument(help="Directories under adapters/.")],
    top: Annotated[int, typer.Option(min=1, max=100, help="The number of tokens.")] = 5,
) -> None:
    """Show several models' most probable next tokens beside the base's."""
    from conceptlab.cli.inference import ModelArtifact
    from conceptlab.evaluation.next_words import predict_next_words
    from conceptlab.report.next_words import format_prediction

    artifacts = [ModelArtifact.open(directory, *PARENT_RULES, "fine_tune") for directory in models]
    bases = {(artifact.base, artifact.quantization): artifact for artifact in artifacts}
    stacks: list[tuple[str, ModelArtifact, list[Path]]] = [
        *((f"base {artifact.base.name}", artifact, []) for artifact in bases.values()),
        *(("/".join(a.provenance["wildcards"].values()), a, a.list_stack()) for a in artifacts),
    ]
    columns = [
        [
            format_prediction(*word)
            for word in predict_next_words(*artifact.load_scorer(stack), text, top)
        ]
        for _, artifact, stack in stacks
    ]
    rows = list(zip(range(1, top + 1), *columns, strict=True))
    print(format_table(["rank", *(name for name, *_ in stacks)], rows))
