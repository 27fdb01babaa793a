"""A model's use of GPU memory, from its `config.json` alone. It needs no torch."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

GPU_TOKEN_BUDGET_RANGE = (256, 8192)
MAX_GRAPHED_NODES = 1536  # Larger packs are GPU-bound without a CUDA graph.
MAX_DEQUANTIZED_MEMORY_FRACTION = 0.4
MAX_GPU_CHUNK_LOGITS = 2**27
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

    def count_projection_parameters(self) -> int:
        attention = 2 * (self.query_width + self.key_width)
        mlp = self.mlp_matrix_count * self.total_mlp_width
        return self.layer_count * self.width * (attention + mlp)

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
        return CUDA_RUNTIME_BYTES + adapter_bytes + 3 * 4 * MAX_GPU_CHUNK_LOGITS

    def fit_token_budget(self, free_bytes: float, dtype_bytes: int, is_compiled: bool) -> int:
        """Return the pack size that fits `free_bytes`, the memory beside the weights."""
        available = ACTIVATION_MEMORY_FRACTION * (free_bytes - self.count_overhead_bytes())
        nodes = available / self.count_node_bytes(dtype_bytes, is_compiled)
        if is_compiled:  # the CUDA graphs keep a pool of their own
            nodes = max(nodes / 2, nodes - MAX_GRAPHED_NODES)
        low, high = GPU_TOKEN_BUDGET_RANGE
        return int(min(high, max(low, nodes)))
