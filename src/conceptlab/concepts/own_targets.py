"""The tagger's targets, limited by files of sets and extended by a user's own terms."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import pandas as pd

from conceptlab.concepts.rejections import ATTRIBUTE, MISSED_TARGET, MISSING_ENTRY, Rejections
from conceptlab.concepts.set_files import TargetSpan
from conceptlab.concepts.thesaurus import Thesaurus


def merge_targets(
    tagged: pd.DataFrame,
    sentences: Sequence[str],
    thesauri: Sequence[Thesaurus] = (),
    covered: Collection[TargetSpan] | None = None,
    adds_covered: bool = False,
) -> pd.DataFrame:
    """Return the targets of `sentences`, with what was dropped in `attrs`, and without `language`.

    `covered` are the only spans that may be targets. With `adds_covered`, all of them are.
    Of overlapping spans the longest is kept. One that the tagger lacks counts as a noun.
    """
    rejections, tagged = Rejections(), tagged.drop(columns="language", errors="ignore")
    rows = {row[:3]: row for row in tagged.itertuples(index=False, name=None)}
    spans: dict[str, set[tuple[int, int]]] = {
        sentence: {span for each in thesauri for span in each.iter_spans(sentence)}
        for sentence in sentences
    }
    for sentence, start, end in rows:
        spans[sentence].add((start, end))
    for sentence, start, end in sorted(covered or []):
        if sentence not in spans:
            rejections.add("entry", "its sentence is not among those selected", sentence[start:end])
        elif adds_covered:
            spans[sentence].add((start, end))
        elif (start, end) not in spans[sentence]:
            rejections.add("target", MISSED_TARGET, sentence[start:end])
    kept: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for sentence, offsets in spans.items():
        for start, end in sorted(offsets, key=lambda span: (span[0] - span[1], span)):
            if covered is not None and (sentence, start, end) not in covered:
                rejections.add("target", MISSING_ENTRY, sentence[start:end])
            elif any(start < other[1] and other[0] < end for other in kept[sentence]):
                rejections.add("target", "it overlaps a longer target", sentence[start:end])
            else:
                kept[sentence].append((start, end))
    merged = [
        rows.get((text, start, end)) or (text, start, end, *[text[start:end]] * 2, "NOUN")
        for text, offsets in kept.items()
        for start, end in sorted(offsets)
    ]
    targets = pd.DataFrame(merged, columns=tagged.columns, dtype=object).astype(tagged.dtypes)
    for thesaurus in thesauri:
        for term in thesaurus.list_unmatched_terms(targets.word):
            rejections.add("entry", "the thesaurus's term is a target in no sentence", term)
    targets.attrs[ATTRIBUTE] = rejections.list_records()
    return targets
