"""A prompt's most probable option and its greedy continuation, from one pass over the prompt.

Each further token lowers a log-probability, so the scored prefix of a span is an upper bound.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from conceptlab.components.spans import Span, Tokens
from conceptlab.scoring.attention import KeyValueCache, TreeChunk
from conceptlab.scoring.prefix_tree import Indices
from conceptlab.scoring.scorer import Scorer, SpanScore

CACHE_BUDGET_FACTOR = 4  # Keys and values are small beside a node's training activations.
_PLACEHOLDER_TOKEN = 2**30  # Reserves a generated token's node, apart from any real token's.


class DecodeRequest(NamedTuple):
    """Each option is `prompt` with a continuation, and scores at least one token."""

    prompt: Tokens
    options: Sequence[Span]


class DecodeResult(NamedTuple):
    """`scores` is exact for the most probable option and for those with the most probable first
    token, and an upper bound for the others. `greedy_tokens` follow the prompt."""

    scores: list[SpanScore]
    greedy_tokens: Tokens


def decode_options(
    scorer: Scorer,
    requests: Sequence[DecodeRequest],
    max_new_tokens: int,
    has_ended: Callable[[Tokens], bool],
) -> list[DecodeResult]:
    """Decode `requests`, which all have the same number of options.

    A greedy path that leaves the options continues until `has_ended` or `max_new_tokens`.
    """

    def decode_pack(pack: Sequence[DecodeRequest]) -> list[DecodeResult]:
        search = _Search(scorer, pack, max_new_tokens)
        scores = search.score_options()
        paths = [*map(_trace_greedy_path, pack, scores, strict=True)]
        unfinished = [row for row, path in enumerate(paths) if not has_ended(path)]
        generated = search.generate_paths(unfinished, has_ended)
        return [
            DecodeResult(scores[row], generated.get(row, paths[row])) for row in range(len(pack))
        ]

    groups = [request.options[:1] for request in requests]
    return scorer.map_packs(decode_pack, requests, groups, CACHE_BUDGET_FACTOR)


def _trace_greedy_path(request: DecodeRequest, scores: Sequence[SpanScore]) -> Tokens:
    """Return the greedy path after the prompt, up to the first token whose node was not run."""
    start = len(request.prompt)
    next_tokens = {
        span.tokens[start : start + step]: token
        for span, score in zip(request.options, scores, strict=True)
        if span.start == start  # else the option merged with the prompt's last token
        for step, token in enumerate(score.greedy_tokens)
    }
    path: Tokens = ()
    while path in next_tokens:
        path += (next_tokens[path],)
    return path


class _Search:
    """Besides its options, each prompt has a branch of placeholders that `generate_paths` fills."""

    def __init__(self, scorer: Scorer, requests: Sequence[DecodeRequest], length: int) -> None:
        groups = [
            [*options, Span(prompt + (_PLACEHOLDER_TOKEN,) * length, len(prompt))]
            for prompt, options in requests
        ]
        self._scorer, self._branch_length = scorer, length
        self._tree = scorer.build_tree([span for group in groups for span in group])
        self._tree.edge_token[self._tree.edge_token == _PLACEHOLDER_TOKEN] = 0  # never read
        lengths = np.array([[span.length for span in group] for group in groups])
        stops = lengths.cumsum().reshape(lengths.shape)  # of each span's edges
        self._starts, self._stops = (stops - lengths)[:, :-1], stops[:, :-1]
        self._branches = stops[:, -1] - length
        self._log_probs = np.zeros(lengths.sum())
        self._greedy = np.full(lengths.sum(), -1)  # until the edge is scored
        self._cached_nodes: Indices = np.empty(0, dtype=np.int64)
        self._cache: KeyValueCache = {}

    def score_options(self) -> list[list[SpanScore]]:
        last = self._stops - 1
        bounds = self._score_ancestors(self._starts.ravel())
        bounds = self._score_ancestors(last[bounds == bounds.max(1, keepdims=True)])
        best = np.where(self._greedy[last] >= 0, bounds, -np.inf).max(1, keepdims=True)
        bounds = self._score_ancestors(last[bounds >= best])
        greedy = self._greedy.tolist()
        groups = zip(bounds.tolist(), self._starts.tolist(), self._stops.tolist(), strict=True)
        return [
            [
                SpanScore(log_prob, tuple(token for token in greedy[start:stop] if token >= 0))
                for log_prob, start, stop in zip(*group, strict=True)
            ]
            for group in groups
        ]

    def generate_paths(
        self, rows: list[int], has_ended: Callable[[Tokens], bool]
    ) -> dict[int, Tokens]:
        paths: dict[int, Tokens] = dict.fromkeys(rows, ())
        for step in range(self._branch_length):
            if not rows:
                break
            edges = self._branches[rows] + step
            if step:
                self._tree.token[self._tree.edge_node[edges]] = self._greedy[edges - 1]
            self._score_ancestors(edges)
            for row, token in zip(rows, self._greedy[edges].tolist(), strict=True):
                paths[row] += (token,)
            rows = [row for row in rows if not has_ended(paths[row])]
        return paths

    def _score_ancestors(self, edges: Indices) -> np.ndarray:
        """Run the remaining ancestors of `edges`, and return the [requests, options] bounds."""
        tree, budget = self._tree, self._scorer.token_budget
        targets, nodes = np.unique(tree.edge_node[edges]), np.arange(len(tree.end))
        is_ancestor = np.searchsorted(targets, nodes) < np.searchsorted(targets, tree.end)
        pending = np.setdiff1d(np.flatnonzero(is_ancestor), self._cached_nodes)
        # In depth-first order, each node's ancestors precede it.
        for chunk in (pending[first : first + budget] for first in range(0, len(pending), budget)):
            self._cached_nodes = np.concatenate([self._cached_nodes, chunk])
            scored, log_probs, greedy = self._scorer.score_chunk(
                tree, TreeChunk(chunk, self._cached_nodes, self._cache)
            )
            self._log_probs[scored], self._greedy[scored] = log_probs, greedy
        return np.bincount(tree.edge_span, self._log_probs).reshape(len(self._stops), -1)[:, :-1]
