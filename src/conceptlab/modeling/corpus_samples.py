"""A corpus's rows as samples. `data/whole_texts.py` defines the rows of whole texts."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from conceptlab.modeling.chat_templates import STUDY_TEMPLATE_ARGUMENTS
from conceptlab.modeling.samples import MessageTarget, Sample
from conceptlab.modeling.sentences import Sentence, attach_sets

if TYPE_CHECKING:
    import pandas as pd

# Each span holds all tokens before it, so the spans of whole texts are built a few texts at a time.
WHOLE_TEXTS_PER_BATCH = 16


class CorpusText:
    """A sentence, document or conversation of a study, with the sentences that are its rows."""

    def __init__(
        self,
        sentences: Sequence[Sentence],
        messages: Sequence[str] | Sequence[dict[str, str]],
        locations: Sequence[tuple[int, int]],
    ) -> None:
        self.sentences, self._messages, self._locations = sentences, messages, locations

    def build_sample(self, sentences: Sequence[Sentence] | None = None) -> Sample:
        """Return the text with the targets of `sentences`, by default its own."""
        pairs = zip(self._locations, sentences or self.sentences, strict=True)
        targets = [
            MessageTarget(index, offset + start, offset + end, substitutes, weights)
            for (index, offset), sentence in pairs
            for start, end, substitutes, weights in sentence.targets
        ]
        return Sample(self._messages, targets, template_arguments=STUDY_TEMPLATE_ARGUMENTS)


def group_sentences(
    rows: pd.DataFrame, sentences: Sequence[Sentence]
) -> list[CorpusText | Sentence]:
    """Group `sentences`, one for each of `rows`, into their texts, in the order of first rows."""
    if "text_id" not in rows:
        return [*sentences]
    messages = rows.dropna(subset="messages").set_index("text_id").messages.to_dict()
    locations = rows[["message_index", "offset"]].fillna(0).to_numpy(np.int64).tolist()
    groups: dict[object, list[int]] = {}
    for index, (domain, text_id) in enumerate(zip(rows.domain, rows.text_id, strict=True)):
        groups.setdefault((domain, text_id) if text_id in messages else index, []).append(index)
    texts: list[CorpusText | Sentence] = []
    for key, indices in groups.items():
        if not isinstance(key, tuple):
            texts.append(sentences[indices[0]])
            continue
        indices.sort(key=locations.__getitem__)
        own = [sentences[index] for index in indices]
        texts.append(CorpusText(own, json.loads(messages[key[1]]), [locations[i] for i in indices]))
    return texts


def read_texts(
    rows: pd.DataFrame, sets: Sequence[pd.DataFrame] = ()
) -> list[CorpusText | Sentence]:
    """Return the texts of a corpus's `rows`, with their targets in `sets`."""
    return group_sentences(rows, attach_sets(rows, sets))


def build_samples(texts: Sequence[CorpusText | Sentence]) -> list[Sample | Sentence]:
    return [text if isinstance(text, Sentence) else text.build_sample() for text in texts]


def list_sentences(texts: Sequence[CorpusText | Sentence]) -> list[Sentence]:
    return [s for text in texts for s in ([text] if isinstance(text, Sentence) else text.sentences)]


def has_whole_text(*groups: Sequence[CorpusText | Sentence]) -> bool:
    return any(isinstance(text, CorpusText) for texts in groups for text in texts)


def iter_batches(texts: Sequence[CorpusText | Sentence]) -> Iterator[slice]:
    """Yield at least one slice of `texts`. Single sentences alone are one batch."""
    starts = [index for index, text in enumerate(texts) if isinstance(text, CorpusText)]
    bounds = [0, *starts[WHOLE_TEXTS_PER_BATCH::WHOLE_TEXTS_PER_BATCH], len(texts)]
    return map(slice, bounds, bounds[1:], strict=False)
