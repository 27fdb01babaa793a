"""Documents and conversations that are trained and tested whole, and their sentences.

A corpus's table still has a row for each sentence, so sources of concept sets and reports treat all
corpora alike. `LAYOUT_COLUMNS` locate a row in its text, and the first row of each text has the
text in `messages`: a JSON list of one string, or of a conversation's messages.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from conceptlab.components.messages import ASSISTANT
from conceptlab.data.overlaps import (
    BOILERPLATE_FRACTION,
    BOILERPLATE_ROW_COUNT,
    MIN_SENTENCE_WORDS,
)
from conceptlab.data.text import normalize_text, split_words
from conceptlab.languages.segmentation import split_sentences

LAYOUT_COLUMNS = ["text_id", "message_index", "offset", "separator"]
_INSTRUCTION_ROLES = ("system", "developer")
_LINE = re.compile(r"\S(?:.*\S)?")


class LocatedSentence(NamedTuple):
    sentence: str
    message_index: int
    offset: int
    separator: str
    """The character before the sentence, or "" at the start of a message."""
    is_eligible: bool
    """It is prose of a document or of the assistant, so it may have targets."""


class WholeText(NamedTuple):
    messages: list[Any]
    sentences: list[LocatedSentence]
    """Those of all messages but the system's."""
    is_truncated: bool


def segment_text(
    messages: list[Any], max_words: int, language: str, covered: Collection[str] = ()
) -> WholeText:
    """Keep the sentences of a document, or the turns of a conversation, within `max_words`.

    A line in `covered` is one sentence.
    """
    if isinstance(document := messages[0], str):
        sentences: list[LocatedSentence] = []
        word_count = 0
        for each in _iter_sentences(document, 0, True, language, covered):
            if (word_count := word_count + len(each.sentence.split())) > max_words:
                return WholeText([document[: each.offset].rstrip()], sentences, True)
            sentences.append(each)
        return WholeText(messages, sentences, False)
    count, word_count, is_truncated = 0, 0, False
    for index, message in enumerate(messages):
        word_count += len(message["content"].split())
        if message["role"] == ASSISTANT:
            if is_truncated := word_count > max_words:
                break
            count = index + 1
    sentences = [
        each
        for index, message in enumerate(messages[:count])
        if (role := message["role"]) not in _INSTRUCTION_ROLES
        for each in _iter_sentences(message["content"], index, role == ASSISTANT, language, covered)
    ]
    return WholeText(messages[:count], sentences, is_truncated)


def _iter_sentences(
    text: str, message_index: int, is_eligible: bool, language: str, covered: Collection[str]
) -> Iterator[LocatedSentence]:
    is_code = False
    for line in _LINE.finditer(text):
        if line[0].startswith("```"):
            is_code ^= line[0].count("```") % 2 == 1
            continue
        is_whole = is_code or line[0] in covered
        end = line.start()
        for sentence in [line[0]] if is_whole else split_sentences(line[0], language):
            if (offset := text.find(sentence, end, line.end())) >= 0:
                separator, end = text[max(offset - 1, 0) : offset], offset + len(sentence)
                yield LocatedSentence(
                    sentence, message_index, offset, separator, is_eligible and not is_code
                )


def find_boilerplate(texts: Iterable[WholeText]) -> set[str]:
    """Return the normalized sentences that so many of `texts` have that they identify none."""
    counts, text_count = Counter[str](), 0
    for text in texts:
        counts.update({normalize_text(each.sentence) for each in text.sentences})
        text_count += 1
    limit = max(BOILERPLATE_ROW_COUNT, BOILERPLATE_FRACTION * text_count)
    return {sentence for sentence, count in counts.items() if count > limit}


def list_compared_sentences(text: WholeText, boilerplate: Collection[str]) -> list[str]:
    """Return the sentences by which `text` can overlap a held-out text."""
    sentences = [s for s, *_ in text.sentences if normalize_text(s) not in boilerplate]
    return [s for s in sentences if len(split_words(s)) >= MIN_SENTENCE_WORDS] or sentences


def serialize_messages(messages: Sequence[Any]) -> str:
    return json.dumps(messages, ensure_ascii=False, default=str)


def list_contents(corpus: pd.DataFrame) -> list[str]:
    """Return each text of `corpus` as a string: a sentence, a document or all of its messages."""
    if "text_id" not in corpus:
        return [*corpus.sentence]
    texts = map(json.loads, corpus.messages.dropna())
    return [
        *corpus.sentence[corpus.text_id.isna()],
        *(" ".join(m if isinstance(m, str) else m["content"] for m in each) for each in texts),
    ]


def count_texts(rows: pd.DataFrame) -> int:
    """Return the number of sentences, documents or conversations that one domain's rows are of."""
    return int((rows.text_id if "text_id" in rows else rows.sentence).nunique())


def copy_layout(rows: pd.DataFrame, corpus: pd.DataFrame) -> pd.DataFrame:
    """Return `rows`, which are of one domain, with the layout of their sentences in `corpus`."""
    if "text_id" not in corpus:
        return rows
    layout = corpus[["sentence", *LAYOUT_COLUMNS]].drop_duplicates("sentence")
    table = rows.drop(columns=[*LAYOUT_COLUMNS, "messages"], errors="ignore")
    table = table.astype({"sentence": layout.sentence.dtype}).merge(layout, "left", "sentence")
    messages = corpus.dropna(subset="messages").set_index("text_id").messages
    return table.assign(messages=table.text_id.drop_duplicates().map(messages))


def add_contexts(rows: pd.DataFrame) -> pd.DataFrame:
    """Replace the layout by `context`: the text or the messages before each row's sentence."""
    if "text_id" not in rows:
        return rows
    texts = rows.dropna(subset="messages").set_index("text_id").messages.map(json.loads).to_dict()

    def build_context(row: Any) -> Any:
        if row.text_id not in texts:  # `combined` can have a domain of single sentences too
            return ""
        *earlier, last = texts[row.text_id][: int(row.message_index) + 1]
        if isinstance(last, str):
            return last[: int(row.offset)]
        return [*earlier, last | {"content": last["content"][: int(row.offset)]}]

    contexts = pd.Series([*map(build_context, rows.itertuples())], rows.index, object)
    return rows.drop(columns=[*LAYOUT_COLUMNS[1:], "messages"]).assign(context=contexts)
