"""The table of concept embeddings, kept apart from the model's own."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, combinations
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

from conceptlab.components.spans import Tokens
from conceptlab.config.conem import Concept, Recipe, get_concept_type, parse_concepts
from conceptlab.errors import InputError
from conceptlab.files import hash_json
from conceptlab.modeling.tokenization import Encoder

Slot = tuple[str, ...]
"""The concepts of one type that a text has."""


class LabelPrompts(NamedTuple):
    """A data set's labels, and each one's slots in order."""

    labels: Sequence[str]
    slots: Sequence[Sequence[Slot]]

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any]) -> Self:
        """Build from `labels`, `concepts`, `label_concepts` and `slots`, omitting empty slots."""
        prompts = []
        for text in entry["label_concepts"]:
            concepts = dict.fromkeys(parse_concepts(entry["concepts"] + text))
            slots = (
                tuple(c for c in concepts if get_concept_type(c) == name) for name in entry["slots"]
            )
            prompts.append([slot for slot in slots if slot])
        return cls(entry["labels"], prompts)


def count_embedded_tokens(model: Any, encoder: Encoder) -> int:
    """Either the tokenizer or the embedding table may have unused entries at its end."""
    return min(len(encoder.tokenizer), len(model.get_input_embeddings().weight))


def get_dedicated_name(slot: Slot) -> str:
    return f"<{get_concept_type(slot[0])}:{'+'.join(c.partition(':')[2][:-1] for c in slot)}>"


def resize_rows(rows: Tensor, length: int) -> Tensor:
    """Average or repeat adjacent `rows` to obtain `length` rows."""
    if len(rows) == length:
        return rows
    # As a matmul, since the pooling's own backward pass is nondeterministic on CUDA.
    identity = torch.eye(len(rows), device=rows.device)
    return functional.adaptive_avg_pool1d(identity, length).T @ rows


def compute_centroid(parts: Sequence[Tensor]) -> Tensor:
    length = max(map(len, parts))
    return torch.stack([resize_rows(part, length) for part in parts]).mean(0)


class ConceptTable(torch.nn.Module):
    """Extra input embeddings for the scorer. Row i is the input-only token -1 - i."""

    def __init__(self, embeddings: Mapping[str, Tensor], composition: str) -> None:
        super().__init__()
        self.names = sorted(embeddings)
        self.weights = torch.nn.ParameterList(
            embeddings[name].float().clone() for name in self.names
        )
        self._composition = composition
        self._blocks: list[Slot] = [(name,) for name in self.names]

    @classmethod
    def load(cls, path: Path, composition: str) -> Self:
        return cls(load_file(path), composition)

    def save(self, path: Path) -> None:
        save_file(
            {name: self.get_embedding(name).detach().contiguous() for name in self.names}, path
        )

    def get_embedding(self, concept: str) -> Tensor:
        if concept not in self.names:
            raise InputError(f"These embeddings were not trained for {concept}.")
        return self.weights[self.names.index(concept)]

    def forward(self) -> Tensor:
        return torch.cat(
            [compute_centroid([*map(self.get_embedding, block)]) for block in self._blocks]
        )

    def get_token_ids(self, slots: Iterable[Slot]) -> Tokens:
        return tuple(
            token
            for slot in slots
            for block in self._compose_blocks(slot)
            for token in self._get_block_ids(block)
        )

    def compute_similarity(self) -> Tensor:
        """Return the mean cosine similarity between concepts of one type."""
        cosines = [
            functional.cosine_similarity(
                self.get_embedding(a).mean(0), self.get_embedding(b).mean(0), dim=0
            )
            for a, b in combinations(self.names, 2)
            if get_concept_type(a) == get_concept_type(b)
        ]
        return torch.stack(cosines).mean() if cosines else self.weights[0].sum() * 0

    def _compose_blocks(self, slot: Slot) -> list[Slot]:
        if self._composition == "dedicated":
            return [(get_dedicated_name(slot),)]
        return [slot] if self._composition == "centroid" else [(concept,) for concept in slot]

    def _get_block_ids(self, block: Slot) -> range:
        if block not in self._blocks:
            self._blocks.append(block)
        lengths = [
            max(len(self.get_embedding(concept)) for concept in each) for each in self._blocks
        ]
        starts, index = [0, *accumulate(lengths)], self._blocks.index(block)
        return range(-1 - starts[index], -1 - starts[index + 1], -1)


@torch.no_grad()
def initialize_table(
    model: Any,
    encoder: Encoder,
    slots: Iterable[Slot],
    inventory: Mapping[str, Concept],
    recipe: Recipe,
    seed: int,
) -> ConceptTable:
    """Return embeddings for the concepts in `slots`, each initialized independently."""

    def embed_tokens(tokens: Sequence[int] | Tensor) -> Tensor:
        return (
            model.get_input_embeddings()(torch.as_tensor(tokens, device=model.device)).float().cpu()
        )

    vocabulary = embed_tokens(
        torch.arange(0, count_embedded_tokens(model, encoder), 7)
    )  # a sample is enough for a scale

    def initialize_embedding(concept: str) -> Tensor:
        length = recipe.tokens_per_concept
        if recipe.initialization == "random":
            generator = torch.Generator().manual_seed(int(hash_json([concept, seed])[:15], 16))
            noise = torch.randn(length or 1, vocabulary.shape[1], generator=generator)
            return vocabulary.mean(0) + vocabulary.std(0) * noise
        entry = inventory[concept]
        word = entry.word or concept.partition(":")[2][:-1].replace("_", " ").lower()
        is_phrase = recipe.initialization == "phrase"
        rows = embed_tokens(
            encoder.encode_texts([f" {entry.phrase or word}" if is_phrase else f" {word}"])[0][1:]
        )
        return resize_rows(rows, length or (len(rows) if is_phrase else 1))

    embeddings: dict[str, Tensor] = {}
    for slot in set(slots):
        embeddings |= {concept: initialize_embedding(concept) for concept in slot}
        if recipe.composition == "dedicated" and slot[1:]:
            is_random = recipe.initialization == "random"
            name = get_dedicated_name(slot)
            embeddings[name] = (
                initialize_embedding(name)
                if is_random
                else compute_centroid([*map(initialize_embedding, slot)])
            )
    return ConceptTable(embeddings, recipe.composition).to(model.device)


@torch.no_grad()
def find_nearest_tokens(
    table: ConceptTable, model: Any, encoder: Encoder, count: int = 5
) -> dict[str, list[str]]:
    """Return each concept's nearest tokens by mean-centered cosine similarity.

    A multi-token concept gets the nearest token of each row: their mean is near function words
    only.
    """
    tokens = torch.arange(count_embedded_tokens(model, encoder), device=model.device)
    vocabulary = model.get_input_embeddings()(tokens).float()
    mean_embedding = vocabulary.mean(0)
    directions = functional.normalize(vocabulary - mean_embedding, dim=1)
    nearest = {}
    for name in table.names:
        similarities = (table.get_embedding(name) - mean_embedding) @ directions.T
        top = similarities.topk(count if len(similarities) == 1 else 1).indices.flatten()
        nearest[name] = [encoder.decode([token]) for token in top.tolist()]
    return nearest
