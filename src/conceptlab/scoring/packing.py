"""Division of spans into packs that fit a token budget."""

from collections.abc import Iterator, Sequence

from conceptlab.components.spans import Span, Tokens, count_common_prefix


def split_into_packs(
    groups: Sequence[Sequence[Span]], budget: int, shares_prefixes: bool = True
) -> Iterator[list[int]]:
    """Yield indices of `groups` in packs of at most `budget` nodes, with common prefixes adjacent.

    A group is never split, so one that exceeds `budget` is a pack of its own. Without
    `shares_prefixes`, every distinct path counts at its full length.
    """
    paths = [sorted(span.tokens[:-1] for span in group) for group in groups]

    def count_new_nodes(previous: Tokens, group: Sequence[Tokens]) -> int:
        pairs = zip([previous, *group], group, strict=False)
        if shares_prefixes:
            return sum(len(path) - count_common_prefix(before, path) for before, path in pairs)
        return sum(len(path) for before, path in pairs if path != before)

    pack: list[int] = []
    size = 0
    previous: Tokens = ()
    for index in sorted(range(len(groups)), key=paths.__getitem__):
        added = count_new_nodes(previous, paths[index])
        if pack and added and size + added > budget:
            yield pack
            pack, size, added = [], 0, count_new_nodes((), paths[index])
        pack.append(index)
        size += added
        previous = paths[index][-1]
    if pack:
        yield pack
