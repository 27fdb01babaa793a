"""The scorer: weighted sums of span log-probabilities, computed pack by pack."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from conceptlab.components.spans import Span, Tokens
from conceptlab.components.terms import AnyTerm, DistributionTerm, Term
from conceptlab.devices.selection import to_device
from conceptlab.errors import InputError
from conceptlab.modeling.lora import AdapterStack
from conceptlab.progress import track_progress
from conceptlab.scoring.attention import TreeChunk
from conceptlab.scoring.backend import Backend, ForwardOptions, select_all_nodes
from conceptlab.scoring.distributions import HeadInputs, compute_distribution_loss
from conceptlab.scoring.fallbacks import BackendSource, FallbackRunner
from conceptlab.scoring.packing import split_into_packs, split_terms
from conceptlab.scoring.prefix_tree import Indices, PrefixTree, build_tree
from conceptlab.scoring.self_check import select_backend_type

ScoreTokens = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


class SpanScore(NamedTuple):
    """A span's log-probability, and the argmax token at each scored position."""

    log_prob: float
    greedy_tokens: Tokens


@dataclass
class NodeCounts:
    """The tree nodes that have passed through the model, with and without gradients."""

    trained: int = 0
    scored: int = 0


class Scorer(FallbackRunner):
    """Scores spans with dropout off.

    `model` is a backend, or a transformers model with or without PEFT. `extra_inputs()` returns
    the embeddings of input-only tokens: row i is the token -1 - i.
    """

    def __init__(
        self,
        model: Any,
        token_budget: int | None = None,
        extra_inputs: Module | None = None,
        adapters: AdapterStack | None = None,
        node_counts: NodeCounts | None = None,
        source: BackendSource | None = None,
    ) -> None:
        if not isinstance(model, Backend):
            model = unwrap_peft(model)
            model = select_backend_type(model, trust_verified=True)(model)
        super().__init__(model, token_budget, adapters, source)
        self.device = self.backend.device
        self.node_counts = node_counts or NodeCounts()
        self._extra_inputs = extra_inputs
        self.frozen_base: Backend | None = None
        """A copy of the model before training, for `uses_base` when its own weights are trained."""

    def get_trainable_parameters(self) -> list[Tensor]:
        parameters: list[Tensor] = [*self.backend.model.parameters()]
        if self._extra_inputs:
            parameters += self._extra_inputs.parameters()
        if self._adapters and self._adapters.trainable:
            parameters.append(self._adapters.trainable.weights)
        return [parameter for parameter in parameters if parameter.requires_grad]

    def build_tree(self, spans: Sequence[Span]) -> PrefixTree:
        tree = build_tree(spans, self.backend.length_boundary)
        max_positions = getattr(self.backend.config, "max_position_embeddings", None) or 0
        if 0 < max_positions <= tree.depth.max(initial=0):
            raise InputError(
                f"A text of {tree.depth.max() + 2} tokens exceeds the model's "
                f"max_position_embeddings={max_positions}."
            )
        return tree

    def compute_log_probs(self, spans: Sequence[Span]) -> Tensor:
        """Return the summed log-probability of each span, with gradients."""
        scores = torch.zeros(len(spans), device=self.device)
        for pack in self._split_into_packs([[span] for span in spans]):
            index = to_device(np.array(pack), self.device)
            scores = scores.index_copy(0, index, self._score_pack([spans[i] for i in pack])[0])
        return scores

    @torch.no_grad()
    def score_spans(self, spans: Sequence[Span], keeps_documents: bool = False) -> list[SpanScore]:
        """With `keeps_documents`, a long text and its members may exceed the token budget."""

        def score_pack(pack: Sequence[Span]) -> list[SpanScore]:
            log_probs, greedy = self._score_pack(pack)
            tokens, stops = greedy.tolist(), np.cumsum([span.length for span in pack]).tolist()
            return [
                SpanScore(log_prob, tuple(tokens[stop - span.length : stop]))
                for log_prob, span, stop in zip(
                    _to_finite_list(log_probs), pack, stops, strict=True
                )
            ]

        groups = [[span] for span in spans]
        return self.map_packs(score_pack, spans, groups, keeps_documents=keeps_documents)

    @torch.no_grad()
    def score_chunk(
        self, tree: PrefixTree, chunk: TreeChunk
    ) -> tuple[Indices, list[float], list[int]]:
        """Return the edges that leave the chunk's nodes, their log-probabilities and argmaxes."""
        edges = np.flatnonzero(np.isin(tree.edge_node, chunk.nodes))
        log_probs, greedy = self._score_edges(tree, chunk, edges, self.backend.head.score_tokens)
        return edges, _to_finite_list(log_probs), greedy.tolist()

    @torch.no_grad()
    def score_with_temperatures(
        self, spans: Sequence[Span], temperatures: Sequence[float], keeps_documents: bool = False
    ) -> Tensor:
        """Return [spans, temperatures] log-probabilities, with the logits divided by each."""
        score_tokens = partial(self.backend.head.score_with_temperatures, temperatures)

        def score_pack(pack: Sequence[Span]) -> Any:
            scores = self._score_pack(pack, score_tokens)[0].view(len(pack), -1)
            return scores.expand(-1, len(temperatures)).tolist()

        groups = [[span] for span in spans]
        rows = self.map_packs(score_pack, spans, groups, keeps_documents=keeps_documents)
        return torch.tensor(rows).view(len(spans), len(temperatures))

    def iter_losses(
        self, terms: Sequence[AnyTerm], is_backward_next: bool = False
    ) -> Iterator[Tensor]:
        """Yield the summed loss of `terms` one pack at a time, so that each can be freed in turn.

        With `is_backward_next`, the caller backpropagates each loss before it takes the next.
        Each rank gets its own part of the sum.
        """
        parts, group = split_terms(terms), self.group
        packs = self._split_into_packs([part.spans for part in parts], keeps_documents=True)
        needs_base = any(map(uses_base, parts))
        for start in range(0, len(packs), group.size):
            own_packs = packs[start : start + group.size][group.rank :][:1]
            own_terms = [parts[index] for pack in own_packs for index in pack]
            # The base runs first: no pass may come between a CUDA graph's forward and backward.
            base = self._compute_base_states(own_terms) if needs_base else None
            losses = [self._compute_loss(own_terms, base, is_backward_next)] if own_terms else []
            losses += group.run_idle_passes(self._run_idle_pass)
            yield sum(losses[1:], losses[0])

    def compute_loss(self, terms: Sequence[AnyTerm]) -> Tensor:
        """Return the summed loss of `terms` from one pass of this rank, whatever its size."""
        base = self._compute_base_states(terms) if any(map(uses_base, terms)) else None
        return self._compute_loss(terms, base, is_backward_next=False)

    @torch.no_grad()
    def predict_next_token(self, context: Tokens) -> Tensor:
        """Return the log-probability of every token after `context`."""
        tree = self.build_tree([Span((*context, 0), len(context))])

        def run() -> Tensor:
            chunk, options = select_all_nodes(tree), self._get_options()
            states = self.backend.compute_states(tree, chunk, tree.edge_node, options)
            return self.backend.head.compute_logits(states[:1])[0].log_softmax(-1)

        return self.run_with_fallback(run)

    @torch.no_grad()
    def compute_layer_states(
        self,
        sequences: Sequence[Tokens],
        last: int | None,
        *,
        final_norm: bool,
        layers: slice = slice(None),
    ) -> Tensor:
        """Return [layers, sequences, width]: each layer's output, averaged over `last` tokens.

        None means all tokens but the start token. With `final_norm`, the last layer's output is
        normalized, as the output layer sees it.
        """

        def compute_pack_states(pack: Sequence[Span]) -> Any:
            tree = self.build_tree(pack)
            states = self.backend.compute_layer_states(tree, self._get_options(), final_norm)
            self.node_counts.scored += len(tree.token)
            selected = states[layers][:, to_device(tree.edge_node, self.device)].float()
            parts = selected.split([span.length for span in pack], 1)
            return torch.stack([part.mean(1) for part in parts]).cpu().unbind()

        spans = [Span((*each, 0), len(each) + 1 - last if last else 2) for each in sequences]
        return torch.stack(
            self.map_packs(compute_pack_states, spans, [[span] for span in spans]), dim=1
        ).to(self.device)

    def map_packs[Item, Result](
        self,
        function: Callable[[Sequence[Item]], Sequence[Result]],
        items: Sequence[Item],
        groups: Sequence[Sequence[Span]],
        budget_factor: int = 1,
        keeps_documents: bool = False,
    ) -> list[Result]:
        """Return one result per item. `function` gets packs of `items`, sized by their `groups`."""

        def run() -> list[Result]:
            results: dict[int, Result] = {}
            packs = self._split_into_packs(groups, budget_factor, keeps_documents)
            for pack in track_progress(packs[self.group.rank :: self.group.size], "scoring"):
                results.update(zip(pack, function([items[i] for i in pack]), strict=True))
            self.group.run_idle_passes(self._run_idle_pass)
            for others in self.group.gather_objects(results):
                results.update(others)
            return [results[index] for index in range(len(items))]

        return self.run_with_fallback(run)

    @torch.no_grad()
    def _compute_base_states(self, terms: Sequence[AnyTerm]) -> HeadInputs | None:
        """Return the base's states for the terms that use them, span after span.

        All ranks call this together, so that their passes without gradients are paired.
        """
        backend, options = self.frozen_base or self.backend, self._get_options()
        if self.frozen_base:
            options = options._replace(lora=None)
        elif any(parameter.requires_grad for parameter in backend.model.parameters()):
            raise InputError(
                "A term has uses_base=True, but the model's own parameters are trainable and the "
                "scorer has no `frozen_base`."
            )
        elif self._adapters:
            options = options._replace(lora=self._adapters.get_frozen_weights())
        inputs = None
        if spans := [span for term in terms if uses_base(term) for span in term.spans]:
            inputs = self._compute_head_inputs(backend, self.build_tree(spans), options)
        self.group.run_idle_passes(self._run_idle_pass)
        return inputs

    def _compute_head_inputs(
        self, backend: Backend, tree: PrefixTree, options: ForwardOptions
    ) -> HeadInputs:
        nodes, rows = np.unique(tree.edge_node, return_inverse=True)
        states = backend.compute_states(tree, select_all_nodes(tree), nodes, options)
        self._count_nodes(len(tree.token))
        return HeadInputs(backend.head, states, rows)

    def _count_nodes(self, node_count: int) -> None:
        if torch.is_grad_enabled():
            self.node_counts.trained += node_count
        else:
            self.node_counts.scored += node_count

    def _compute_loss(
        self, terms: Sequence[AnyTerm], base: HeadInputs | None, is_backward_next: bool
    ) -> Tensor:
        """Both kinds of term share one pass."""
        plain = [term for term in terms if isinstance(term, Term)]
        dense = [term for term in terms if isinstance(term, DistributionTerm)]
        spans = [span for term in plain for span in term.spans]
        if not dense:
            scores = self._score_pack(spans, is_backward_next=is_backward_next)[0]
            return self._pool_scores(plain, scores)
        tree = self.build_tree([*spans, *(term.span for term in dense)])
        inputs = self._compute_head_inputs(self.backend, tree, self._get_options(is_backward_next))
        edge_count = sum(span.length for span in spans)
        loss = compute_distribution_loss(
            dense, inputs._replace(rows=inputs.rows[edge_count:]), base
        )
        if not plain:
            return loss
        used_rows, rows = np.unique(inputs.rows[:edge_count], return_inverse=True)
        states = inputs.states[to_device(used_rows, self.device)]
        tokens = tree.edge_token[:edge_count]
        values = self._apply_head(states, rows, tokens, inputs.head.score_tokens)[0]
        span_indices = to_device(tree.edge_span[:edge_count], self.device)
        scores = values.new_zeros(len(spans)).index_add(0, span_indices, values)
        return loss + self._pool_scores(plain, scores)

    def _pool_scores(self, terms: Sequence[Term], scores: Tensor) -> Tensor:
        weights = [0.0 if term.pool else term.weight for term in terms for _ in term.spans]
        loss = -(scores * to_device(np.array(weights, np.float32), self.device)).sum()
        offset = 0
        for term in terms:
            if term.pool:
                loss = loss - term.weight * term.pool(scores[offset : offset + len(term.spans)])
            offset += len(term.spans)
        return loss

    def _run_idle_pass(self) -> Tensor:
        """Run one node, and return a zero loss whose backward pass reaches every layer."""
        return 0 * self._score_pack([Span((-1 if self._extra_inputs else 0, 0), 1)])[0].sum()

    def _split_into_packs(
        self,
        groups: Sequence[Sequence[Span]],
        budget_factor: int = 1,
        keeps_documents: bool = False,
    ) -> list[list[int]]:
        budget = budget_factor * self.token_budget
        return list(split_into_packs(groups, budget, self.backend.shares_prefixes, keeps_documents))

    def _get_options(self, is_backward_next: bool = False) -> ForwardOptions:
        return ForwardOptions(
            self.token_budget,
            self._adapters.get_weights() if self._adapters else None,
            self._extra_inputs() if self._extra_inputs else None,
            is_backward_next,
            self.recomputes_activations,
        )

    def _score_pack(
        self,
        spans: Sequence[Span],
        score_tokens: ScoreTokens | None = None,
        is_backward_next: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Return each span's score and, without gradients, each edge's argmax token."""
        tree = self.build_tree(spans)
        edges = np.arange(len(tree.edge_node))
        if not len(edges):
            return torch.zeros(len(spans), device=self.device), torch.empty(0, dtype=torch.long)
        score_tokens = score_tokens or self.backend.head.score_tokens
        chunk = select_all_nodes(tree)
        values, greedy = self._score_edges(tree, chunk, edges, score_tokens, is_backward_next)
        scores = values.new_zeros(len(spans), *values.shape[1:])
        return scores.index_add(0, to_device(tree.edge_span, self.device), values), greedy

    def _score_edges(
        self,
        tree: PrefixTree,
        chunk: TreeChunk,
        edges: Indices,
        score_tokens: ScoreTokens,
        is_backward_next: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Run `chunk` and score `edges`. Each node passes through the output layer at most once."""
        rows = np.searchsorted(chunk.nodes, tree.edge_node[edges])
        scored_rows, rows = np.unique(rows, return_inverse=True)
        options = self._get_options(is_backward_next)
        states = self.backend.compute_states(tree, chunk, scored_rows, options)
        self._count_nodes(len(chunk.nodes))
        if not len(edges):
            return torch.empty(0), torch.empty(0)
        return self._apply_head(states, rows, tree.edge_token[edges], score_tokens)

    def _apply_head(
        self, states: Tensor, rows: Indices, tokens: Indices, score_tokens: ScoreTokens
    ) -> tuple[Tensor, Tensor]:
        """Score `tokens[i]` after `states[rows[i]]`, in chunks. `rows` covers all of `states`."""
        order = np.argsort(rows, kind="stable")
        size = self.backend.head.get_scored_chunk_size()
        edge_counts = np.bincount(rows // size).tolist()
        pieces = zip(
            states.split(size),
            to_device(rows[order] % size, self.device).split(edge_counts),
            to_device(tokens[order], self.device).split(edge_counts),
            strict=True,
        )
        values, greedy = map(torch.cat, zip(*(score_tokens(*p) for p in pieces), strict=True))
        inverse = to_device(np.argsort(order), self.device)
        return values[inverse], greedy[inverse] if len(greedy) else greedy


def uses_base(term: AnyTerm) -> bool:
    return isinstance(term, DistributionTerm) and term.uses_base


def _to_finite_list(log_probs: Tensor) -> list[float]:
    values = log_probs.tolist()
    if not np.isfinite(values).all():
        raise FloatingPointError("The model returned a non-finite log-probability.")
    return values


def unwrap_peft(model: Any) -> Any:
    """Return the transformers model inside a PEFT wrapper. Its layers keep their adapters."""
    if not hasattr(model, "get_base_model"):
        return model
    for adapter in model.peft_config.values():
        if adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None):
            raise InputError(
                f"peft_type={adapter.peft_type.value} is not supported: it changes the input "
                "rather than the weights."
            )
    return model.get_base_model()
