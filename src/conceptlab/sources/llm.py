"""Contextual synonyms, read from a chat model's saved replies."""

from typing import TYPE_CHECKING

from conceptlab.concepts.replies import parse_reply

if TYPE_CHECKING:
    import pandas as pd


def propose_substitutes(targets: pd.DataFrame, replies: pd.DataFrame) -> list[list[str] | None]:
    """Words from a chat model, for the target in its sentence.

    `replies` is what `conceptlab.concepts.generation.generate_replies` returns.
    """
    parsed = {
        (row["sentence"], row["start"]): parse_reply(row["reply"], row["finish_reason"] == "stop")
        for row in replies.to_dict("records")
    }
    return [parsed.get(span) for span in zip(targets.sentence, targets.start, strict=True)]
