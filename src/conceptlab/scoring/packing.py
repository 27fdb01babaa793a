"""Division of spans into packs that fit a token budget."""

from collections.abc import Iterator, Sequence

from conceptlab.components.spans import Span, Tokens, count_common_prefix
from conceptlab.components.terms import AnyTerm, DistributionTerm, Term

# A sequence of this many nodes is a document, which is too costly to run again in another pack.
MIN_DOCUMENT_LENGTH = 128


def split_terms(terms: Sequence[AnyTerm]) -> list[AnyTerm]:
    """Return terms with the same sum, of which only a pooled one has several spans."""
    plain = [term for term in terms if isinstance(term, Term)]
    parts: list[AnyTerm] = [term for term in plain if term.pool]
    parts += [Term([span], t.weight) for t in plain if not t.pool for span in t.spans]
    parts += [term for term in terms if isinstance(term, DistributionTerm)]
    return [part for part in parts if any(span.length for span in part.spans)]


def split_into_packs(
    groups: Sequence[Sequence[Span]],
    budget: int,
    shares_prefixes: bool = True,
    keeps_documents: bool = False,
) -> Iterator[list[int]]:
    """Yield indices of `groups` in packs of at most `budget` nodes, with common prefixes adjacent.

    A group is never split, so one that exceeds `budget` is a pack of its own. Without
    `shares_prefixes`, every distinct path counts at its full length. With `keeps_documents`, the
    branches of a long path stay in its pack, up to twice the nodes of the pack's longest path.
    """
    paths = [sorted(span.tokens[:-1] for span in group) for group in groups]

    def count_new_nodes(previous: Tokens, group: Sequence[Tokens]) -> int:
        pairs = zip([previous, *group], group, strict=False)
        if shares_prefixes:
            return sum(len(path) - count_common_prefix(before, path) for before, path in pairs)
        return sum(len(path) for before, path in pairs if path != before)

    pack: list[int] = []
    size = max_length = 0
    previous: Tokens = ()
    for index in sorted(range(len(groups)), key=paths.__getitem__):
        added = count_new_nodes(previous, paths[index])
        max_length = max(max_length, len(paths[index][-1]))
        limit = budget
        if keeps_documents and shares_prefixes and size + added > budget:
            shared = count_common_prefix(previous, paths[index][0])
            if shared >= max(MIN_DOCUMENT_LENGTH, added):
                limit = max(budget, 2 * max_length)
        if pack and added and size + added > limit:
            yield pack
            max_length = len(paths[index][-1])
            pack, size, added = [], 0, count_new_nodes((), paths[index])
        pack.append(index)
        size += added
        previous = paths[index][-1]
    if pack:
        yield pack
