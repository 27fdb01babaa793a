"""Quantized checkpoints, unused tensors, stop tokens and tokenizer formats."""

import io

import pytest
import sentencepiece
import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, Gemma3Config, GenerationConfig

from conceptlab.cli.inference import ModelArtifact
from conceptlab.downstream.classification import classify
from conceptlab.downstream.prompts import PromptEncoder, PromptTemplate
from conceptlab.errors import InputError
from conceptlab.files import read_json, write_json
from conceptlab.modeling.export import export_merged, export_tokenizer
from conceptlab.modeling.loading import load_model, load_tokenizer
from conceptlab.modeling.quantization import check_quantization
from conceptlab.modeling.tokenization import Encoder
from conceptlab.modeling.validation import check_model_directory
from conceptlab.scoring.scorer import Scorer
from helpers.model_fixtures import (
    create_tiny_model,
    read_example_lines,
    save_model,
    train_tokenizer,
)

INPUT_IDS = torch.arange(5, 25)[None]
UP_PROJECTION = "model.layers.0.mlp.up_proj.weight"


def update_json(path, **values):
    write_json(path, read_json(path) | values)


def save_checkpoint(directory, model, tensors, **settings):
    """Save `model`, with `tensors` in its weights and `settings` in its config.json."""
    model.save_pretrained(directory)
    path = directory / "model.safetensors"
    save_file({name: t.clone() for name, t in (load_file(path) | tensors).items()}, path)
    update_json(directory / "config.json", **settings)
    return directory


def quantize_to_fp8(model, scale_name, scale_shape=()):
    """Return FP8 weights with their scales, and round the weights of `model` to those values."""
    tensors = {}
    for name, weight in model.named_parameters():
        if name.endswith("_proj.weight"):
            scale = weight.data.abs().max() / 448
            tensors[name] = (weight.data / scale).to(torch.float8_e4m3fn)
            tensors[name.removesuffix("weight") + scale_name] = scale.reshape(scale_shape)
            weight.data = tensors[name].float() * scale
    return tensors


def assert_equal_logits(actual, expected):
    torch.testing.assert_close(
        actual(INPUT_IDS).logits, expected(INPUT_IDS).logits, atol=1e-4, rtol=1e-4
    )


def test_fp8_scales_without_a_quantization_config_are_refused(tmp_path):
    model = create_tiny_model()
    save_checkpoint(tmp_path, model, quantize_to_fp8(model, "weight_scale"))
    with pytest.raises(InputError, match=r"14 tensor.*weight_scale.*quantization format"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("scale_name", "scale_shape", "block_size"),
    [("weight_scale_inv", (1, 1), [128, 128]), ("weight_scale_inv", (), None)],
)
def test_declared_fp8_weights_are_dequantized(tmp_path, scale_name, scale_shape, block_size):
    model = create_tiny_model()
    settings = {"quant_method": "fp8", "weight_block_size": block_size}
    tensors = quantize_to_fp8(model, scale_name, scale_shape)
    save_checkpoint(tmp_path / "base", model, tensors, quantization_config=settings)
    assert_equal_logits(load_model(tmp_path / "base"), model)
    export_merged(tmp_path / "base", "none", [], tmp_path / "merged")
    assert_equal_logits(AutoModelForCausalLM.from_pretrained(tmp_path / "merged"), model)


def test_mxfp4_experts_are_dequantized(tmp_path):
    model, tensors = create_tiny_model("gpt_oss", num_local_experts=4), {}
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])  # E2M1, whose fourth bit is the sign
    for name, weight in model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            codes = torch.randint(16, weight.mT.shape)
            weight.data = (torch.cat([values, -values])[codes] / 16).mT.contiguous()
            blocks = (codes[..., ::2] + 16 * codes[..., 1::2]).unflatten(-1, (-1, 16)).byte()
            tensors[f"{name}_blocks"] = blocks
            tensors[f"{name}_scales"] = torch.full(blocks.shape[:-1], 127 - 4).byte()
        else:
            tensors[name] = weight.data
    save_checkpoint(tmp_path, model, {}, quantization_config={"quant_method": "mxfp4"})
    save_file(tensors, tmp_path / "model.safetensors")
    assert_equal_logits(load_model(tmp_path), model)


@pytest.mark.parametrize("method", ["awq", "gptq", "compressed-tensors", "modelopt", None])
def test_unsupported_quantization_methods_are_refused(tmp_path, method):
    settings = {"quantization_config": {"quant_method": method, "bits": 4}}
    message = f"quant_method={method!r}.*unquantized checkpoint"
    with pytest.raises(InputError, match=message):
        check_quantization({"text_config": settings})
    with pytest.raises(InputError, match=message):
        load_model(save_checkpoint(tmp_path, create_tiny_model(), {}, **settings))


@pytest.mark.parametrize(
    ("tensors", "settings", "message"),
    [
        ({"model.layers.0.self_attn.q_proj.bias": torch.ones(64)}, {}, "unused.*q_proj.bias"),
        ({"model.layers.0.mlp.up_proj.lora_A.weight": torch.ones(2, 64)}, {}, "unused.*lora_A"),
        ({}, {"num_hidden_layers": 1}, r"9 tensor.*unused.*layers\.1\."),
        ({}, {"num_hidden_layers": 3}, r"lacks weights.*layers\.2\."),
        ({UP_PROJECTION: torch.ones(64, 8)}, {}, r"up_proj.weight.shape=\(64, 8\).*\(64, 64\)"),
    ],
)
def test_tensors_that_disagree_with_the_config_are_refused(tmp_path, tensors, settings, message):
    with pytest.raises(InputError, match=message):
        load_model(save_checkpoint(tmp_path, create_tiny_model(), tensors, **settings))


@pytest.mark.parametrize(
    ("model_type", "name", "settings"),
    [
        ("gpt2", "transformer.h.0.attn.bias", {}),
        ("gpt2", "transformer.h.0.attn.masked_bias", {}),
        ("llama", "model.layers.0.self_attn.rotary_emb.inv_freq", {}),
        ("llama", "vision_model.patch_embedding.weight", {}),
        ("llama", "multi_modal_projector.linear_1.weight", {}),
        ("llama", "model.mtp_layers.0.input_proj.weight", {}),
        ("llama", "model.layers.2.eh_proj.weight", {"num_nextn_predict_layers": 1}),
        ("llama", "v_head.summary.weight", {}),
    ],
)
def test_auxiliary_tensors_are_ignored(tmp_path, model_type, name, settings):
    model = create_tiny_model(model_type)
    save_checkpoint(tmp_path, model, {name: torch.ones(8)}, **settings)
    assert_equal_logits(load_model(tmp_path), model)


@pytest.mark.parametrize(
    ("provenance", "is_double"), [({"double_quantization": True}, True), ({}, False)]
)
def test_nf4_is_double_quantized_unless_a_stored_adapter_was_trained_without(
    model_directory, provenance, is_double
):
    artifact = ModelArtifact(model_directory, provenance | {"settings": {"quantization": "nf4"}})
    assert (artifact.quantization == "nf4") == is_double
    weight = load_file(model_directory / "model.safetensors")[UP_PROJECTION]
    actual = load_model(model_directory, artifact.quantization).get_parameter(UP_PROJECTION)
    for is_nested in (False, True):
        packed = quantize_4bit(weight, quant_type="nf4", compress_statistics=is_nested)
        assert torch.allclose(actual, dequantize_4bit(*packed)) == (is_nested == is_double)


@pytest.mark.parametrize("config_name", ["generation_config.json", "config.json"])
def test_an_answer_ends_at_any_stop_token(tmp_path, config_name):
    tokenizer = train_tokenizer()
    tokenizer.add_tokens(["positive", "negative"])
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|end|>"]})
    positive, negative, end = tokenizer.convert_tokens_to_ids(["positive", "negative", "<|end|>"])
    template = PromptTemplate("Do it.", ["text"], ["negative", "positive"], 9)
    prompt_encoder = PromptEncoder(Encoder(tokenizer), template)
    last_token = prompt_encoder.encode_prompts([["a"]])[0][-1]
    # A bigram model. With the tokenizer's EOS alone, "negative" would be the most probable label.
    model = create_tiny_model(vocab_size=len(tokenizer), tie_word_embeddings=False)
    model.requires_grad_(False).lm_head.weight.zero_()
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.zero_()
        layer.mlp.down_proj.weight.zero_()
    model.model.embed_tokens.weight[[last_token, positive, negative]] = torch.eye(3, 64)
    model.lm_head.weight[[positive, negative, end, 1], [0, 0, 1, 2]] = torch.tensor([2, 1.9, 2, 2])
    model.save_pretrained(tmp_path)
    update_json(tmp_path / config_name, eos_token_id=[end, 10**6])
    if config_name == "config.json":
        (tmp_path / "generation_config.json").unlink()
    answers = classify(Scorer(load_model(tmp_path)), prompt_encoder, [["a"], ["b c"]])
    assert answers.to_numpy().tolist() == [["positive"] * 3] * 2


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"eos_token_id": [7, 1], "top_p": 0.9}, [7, 1]),
        ({"eos_token_id": 7}, [7, 1]),
        ({"eos_token_id": 1}, 1),
        (None, [1, 9]),
    ],
)
def test_an_export_has_the_generation_settings_of_its_base(tmp_path, tokenizer, settings, expected):
    base = save_model(tmp_path / "base", tokenizer, eos_token_id=[1, 9])
    (base / "generation_config.json").unlink()
    if settings:
        write_json(base / "generation_config.json", settings)
    export_tokenizer(base, tmp_path / "export")
    exported = GenerationConfig.from_pretrained(tmp_path / "export")
    assert (exported.eos_token_id, exported.top_p) == (expected, (settings or {}).get("top_p"))


def test_a_multimodal_export_has_the_processor_files(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = Gemma3Config(
        text_config=create_tiny_model("gemma3_text").config.to_dict(),
        vision_config=sizes | {"num_hidden_layers": 1, "image_size": 16, "patch_size": 8},
        mm_tokens_per_image=4,
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "base")
    names = ["preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"]
    for name in names:
        write_json(tmp_path / "base" / name, {"name": name})
    export_merged(tmp_path / "base", "none", [], tmp_path / "merged")
    assert [read_json(tmp_path / "merged" / name)["name"] for name in names] == names


def test_a_sentencepiece_model_alone_gives_the_tokens_of_sentencepiece(tmp_path):
    lines, proto = read_example_lines("science"), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=proto,
        model_type="bpe",
        vocab_size=500,
        byte_fallback=True,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    create_tiny_model().save_pretrained(tmp_path)
    (tmp_path / "tokenizer.model").write_bytes(proto.getvalue())
    write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": "LlamaTokenizer"})
    check_model_directory(tmp_path)
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    texts = [*lines[:20], "Naïve 漢字."]
    expected = [tuple(ids) for ids in reference.encode(texts, add_bos=True)]
    assert Encoder(load_tokenizer(tmp_path)).encode_texts(texts) == expected

    update_json(tmp_path / "config.json", vocab_size=499)
    with pytest.raises(InputError, match=r"ids up to 499.*vocab_size=499"):
        check_model_directory(tmp_path)
    (tmp_path / "tokenizer.model").write_bytes(b"not a model")
    with pytest.raises(InputError, match="SentencePiece"):
        check_model_directory(tmp_path)
    with pytest.raises(InputError, match="SentencePiece"):
        load_tokenizer(tmp_path)
