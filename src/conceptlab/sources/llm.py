"""Contextual synonyms, read from a chat model's saved replies."""

import pandas as pd

from conceptlab.concepts.replies import parse_reply


def propose_candidates(targets: pd.DataFrame, replies: pd.DataFrame) -> list[list[str] | None]:
    """`replies` is what `conceptlab.concepts.generation.generate_replies` returns."""
    parsed = {
        (row["sentence"], row["start"]): parse_reply(row["reply"], row["finish_reason"] == "stop")
        for row in replies.to_dict("records")
    }
    return [parsed.get(span) for span in zip(targets.sentence, targets.start, strict=True)]
