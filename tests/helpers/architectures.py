"""Tiny configs for any causal architecture of the installed transformers."""

import torch
from transformers import AutoConfig, PreTrainedConfig

from conceptlab.modeling.loading import select_model_class

MAX_PARAMETERS = 20_000_000
LAYER_COUNT = 4
_SIZES = {
    64: "hidden_size n_embd d_model emb_dim embed_dim embedding_size word_embed_proj_dim lru_width "
    "intermediate_size ffn_dim n_inner d_ff dff decoder_ffn_dim encoder_ffn_dim ffn_hidden_size "
    "intermediate_size_mlp dense_intermediate_size shared_intermediate_size attention_hidden_size "
    "input_embedding_size output_embedding_size embedding_dim dim_ff block_dim",
    32: "moe_intermediate_size shared_expert_intermediate_size expert_ffn_hidden_size q_lora_rank "
    "kv_lora_rank moe_shared_expert_intermediate_size",
    16: "head_dim v_head_dim global_head_dim dim_head kv_channels linear_key_head_dim swa_head_dim "
    "linear_value_head_dim linear_head_dim mamba_d_head mamba_head_dim mamba_d_state state_size "
    "ssm_state_size qk_head_dim index_head_dim",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads mamba_num_heads chunk_size "
    "mamba_chunk_size hidden_size_per_layer_input",
    7: "sliding_window attention_chunk_size window_size attention_window_size",
    4: "num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads "
    "num_key_value_heads encoder_attention_heads num_experts num_local_experts n_routed_experts "
    "moe_num_experts linear_num_key_heads linear_num_value_heads linear_num_heads index_n_heads "
    "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_blocks depth",
    2: "num_experts_per_tok moe_topk moe_k top_k_experts",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
    0: "num_kv_shared_layers bos_token_id pad_token_id",
    300: "vocab_size vocab_size_per_layer_input",
}
SIZES = {name: size for size, names in _SIZES.items() for name in names.split()}
# What the generic sizes cannot give: constraints between options, and options that are off.
OVERRIDES = {
    "mamba2": {"num_heads": 8},
    "lfm2": {"full_attn_idxs": [1, 3], "layer_types": None},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "falcon_h1": {"mamba_d_ssm": 128},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "bamba": {"attn_layer_indices": [1]},
}


def _shrink(config):
    """Return constructor arguments for a tiny version of `config`."""
    values, options = config.to_dict(), {}
    layer_count = getattr(config, "num_hidden_layers", None)
    for name, value in values.items():
        if isinstance(nested := vars(config).get(name), PreTrainedConfig):
            options[name] = {**value, **_shrink(nested)}
        elif name in SIZES and type(value) is int and (value or not SIZES[name]):
            options[name] = SIZES[name]
        elif isinstance(value, list) and len(value) == layer_count and "token" not in name:
            options[name] = [*(value * LAYER_COUNT)[: LAYER_COUNT - 1], value[-1]]
    if "head_dim" in values and values["head_dim"] is None:
        options["head_dim"] = SIZES["head_dim"]
    if values.get("per_layer_config"):
        options["per_layer_config"] = {LAYER_COUNT - 1: {"head_dim": 2 * SIZES["head_dim"]}}
    if "qk_rope_head_dim" in options and "head_dim" in options:
        options["head_dim"] = options["qk_rope_head_dim"]
    if "initializer_range" in values:
        options["initializer_range"] = 0.1  # so that a wrong mask or position moves the scores
    if "is_decoder" in values:
        options |= {"is_decoder": True, "is_encoder_decoder": False}
    return options


def create_any_model(model_type, **options):
    """Return a tiny frozen model, or raise if the generic sizes do not fit `model_type`."""
    options = _shrink(AutoConfig.for_model(model_type)) | OVERRIDES.get(model_type, {}) | options
    config = AutoConfig.for_model(model_type, **options)
    model_class = select_model_class(config)
    with torch.device("meta"):
        if model_class.from_config(config).num_parameters() > MAX_PARAMETERS:
            raise ValueError("The config is not tiny.")
    torch.manual_seed(0)
    model = model_class.from_config(config, attn_implementation="eager", dtype=torch.float32)
    model.requires_grad_(False).eval()
    assert model(input_ids=torch.arange(40)[None], use_cache=False).logits.isfinite().all()
    return model
