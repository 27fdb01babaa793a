"""A model's use of GPU memory, from its `config.json` alone. It needs no torch."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

GPU_TOKEN_BUDGET_RANGE = (256, 8192)
MAX_GRAPHED_NODES = 1536  # Larger packs are GPU-bound without a CUDA graph.
MAX_DEQUANTIZED_MEMORY_FRACTION = 0.4
MAX_GPU_CHUNK_LOGITS = 2**27
LOGITS_BYTES = 3 * 4 * MAX_GPU_CHUNK_LOGITS  # Three fp32 copies of a chunk.
ACTIVATION_MEMORY_FRACTION = 0.7  # The rest covers a layer's temporaries, and fragmentation.
NF4_BYTES = 0.5 + 4 / 64  # At most one fp32 scale for each block of 64 weights.
CUDA_RUNTIME_BYTES = 1e9
# A rank-16 adapter's weights, gradient, moments, best copy and permutation, its parent, and the
# stack's copies in a pass, for each of its parameters.
ADAPTER_BYTES, ADAPTER_RANK = 56, 16


class ModelShape(NamedTuple):
    layer_count: int
    width: int
    query_width: int
    key_width: int
    mlp_width: int
    """That of the experts which one token passes through."""
    total_mlp_width: int
    mlp_matrix_count: int
    embedding_parameters: int

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        is_tied = config.get("tie_word_embeddings", True)
        config = config.get("text_config") or config

        def read_size(*names: str, default: int = 0) -> int:
            return next((v for n in names if isinstance(v := config.get(n), int) and v), default)

        width = read_size("hidden_size", "n_embd", "d_model")
        heads = read_size("num_attention_heads", "n_head", "n_heads", default=1)
        head_width = read_size("head_dim", default=width // heads)
        mlp_width = read_size("intermediate_size", "n_inner", "ffn_dim", default=4 * width)
        experts = read_size("num_local_experts", "num_experts", "n_routed_experts", default=1)
        if experts > 1:
            mlp_width = read_size("moe_intermediate_size", default=mlp_width)
        return cls(
            read_size("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
            width,
            heads * head_width,
            read_size("num_key_value_heads", default=heads) * head_width,
            mlp_width * read_size("num_experts_per_tok", default=1),
            mlp_width * experts,
            3 if "rms_norm_eps" in config else 2,  # such families have a gated MLP
            width * read_size("vocab_size") * (1 if is_tied else 2),
        )

    @classmethod
    def from_billions(cls, billions: float) -> Self:
        """Scale Llama-3-8B's proportions, for a model of which only the size is known."""
        scale = (billions / 8) ** (1 / 3)
        sizes = [round(scale * size) for size in (32, 4096, 4096, 1024, 14_336, 14_336)]
        return cls._make([*sizes, 3, round(billions / 8 * 2 * 4096 * 128_256)])

    def count_weight_bytes(self, dtype_bytes: int, is_nf4: bool) -> float:
        attention = 2 * (self.query_width + self.key_width)
        mlp = self.mlp_matrix_count * self.total_mlp_width
        projections = self.layer_count * self.width * (attention + mlp)
        embedding_bytes = dtype_bytes * self.embedding_parameters
        return projections * (NF4_BYTES if is_nf4 else dtype_bytes) + embedding_bytes

    def count_cache_bytes(self, node_count: int, dtype_bytes: int) -> int:
        return node_count * self.layer_count * 2 * self.key_width * dtype_bytes

    def count_generation_bytes(self, node_count: int, dtype_bytes: int) -> float:
        """Return the memory beside the weights of an engine that caches `node_count` tokens."""
        return CUDA_RUNTIME_BYTES + LOGITS_BYTES + self.count_cache_bytes(node_count, dtype_bytes)

    def count_pack_bytes(self, node_count: int, dtype_bytes: int, is_compiled: bool) -> float:
        """Return the memory beside the weights of a training pass over `node_count` nodes."""
        node_bytes = self.count_node_bytes(dtype_bytes, is_compiled)
        return self.count_overhead_bytes() + node_count * node_bytes

    def count_node_bytes(self, dtype_bytes: int, is_compiled: bool) -> int:
        """Return the activations that one node saves for a LoRA backward pass.

        `tests/kernels` checks the coefficients against the tensors that autograd saves.
        """
        attention = self.query_width + self.key_width
        if is_compiled:
            values = 3 * self.mlp_width + 5 * self.width + 2 * attention
        else:  # norms save fp32 inputs, and each block a copy of its ancestors' keys
            values = 4 * self.mlp_width + 7 * self.width + 3 * attention + 8 * self.key_width
        return self.layer_count * values * dtype_bytes

    def count_overhead_bytes(self) -> float:
        """Return the memory that depends on neither the weights nor the token budget."""
        widths = 7 * self.width + 2 * (self.query_width + self.key_width) + 3 * self.mlp_width
        adapter_bytes = ADAPTER_BYTES * ADAPTER_RANK * self.layer_count * widths
        return CUDA_RUNTIME_BYTES + adapter_bytes + LOGITS_BYTES

    def fit_token_budget(self, free_bytes: float, dtype_bytes: int, is_compiled: bool) -> int:
        """Return the pack size that fits `free_bytes`, the memory beside the weights."""
        available = ACTIVATION_MEMORY_FRACTION * (free_bytes - self.count_overhead_bytes())
        nodes = available / self.count_node_bytes(dtype_bytes, is_compiled)
        if is_compiled:  # the CUDA graphs keep a pool of their own
            nodes = max(nodes / 2, nodes - MAX_GRAPHED_NODES)
        low, high = GPU_TOKEN_BUDGET_RANGE
        return int(min(high, max(low, nodes)))
