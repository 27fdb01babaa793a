"""Model directories as people really have them."""

import os

import pytest
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from conceptlab.concepts.backends import adapt_chat
from conceptlab.conem.embeddings import find_nearest_tokens, initialize_table
from conceptlab.config.conem import Recipe
from conceptlab.errors import InputError
from conceptlab.files import read_json, write_json
from conceptlab.modeling.export import export_merged
from conceptlab.modeling.tokenization import Encoder
from conceptlab.modeling.validation import check_model_directory
from conceptlab.scoring.resident_model import ResidentModel
from helpers.adapters import create_stack
from helpers.model_fixtures import create_tiny_model, save_model, train_tokenizer
from helpers.reference import assert_close, sample_spans, score_separately


def truncate_shard(directory):
    os.truncate(max(directory.glob("model-*.safetensors")), 2000)


def shrink_vocabulary(directory):
    write_json(directory / "config.json", read_json(directory / "config.json") | {"vocab_size": 99})


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: (path / "adapter_config.json").write_text("{}"), "adapter_config.json"),
        (lambda path: min(path.glob("model-*.safetensors")).unlink(), "00001.*missing"),
        (truncate_shard, "incomplete"),
        (lambda path: (path / "tokenizer.json").unlink(), "no tokenizer"),
        (lambda path: (path / "config.json").write_text("{"), "config.json is missing or corrupt"),
        (shrink_vocabulary, "vocab_size=99"),
    ],
)
def test_an_incomplete_or_inconsistent_directory_is_rejected(tmp_path, tokenizer, corrupt, message):
    create_tiny_model().save_pretrained(tmp_path, max_shard_size=100_000)
    tokenizer.save_pretrained(tmp_path)
    check_model_directory(tmp_path)
    corrupt(tmp_path)
    with pytest.raises(InputError, match=message):
        check_model_directory(tmp_path)


def test_special_tokens_beyond_the_embeddings_are_unused(tmp_path):
    tokenizer, model = train_tokenizer(), create_tiny_model()
    tokenizer.add_special_tokens({"additional_special_tokens": [f"<x{n}>" for n in range(9)]})
    check_model_directory(save_model(tmp_path, tokenizer))
    table = initialize_table(model, Encoder(tokenizer), [("<A:B>",)], {}, Recipe(), 0)
    assert len(find_nearest_tokens(table, model, Encoder(tokenizer))["<A:B>"]) == 5


@pytest.mark.parametrize("quantization", ["none", "nf4"])
def test_a_prequantized_base_exports_with_its_own_scores(tmp_path, model_directory, quantization):
    nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    options = {"quantization_config": nf4, "device_map": {"": "cpu"}}
    AutoModelForCausalLM.from_pretrained(model_directory, **options).save_pretrained(
        tmp_path / "base"
    )
    base, spans = ResidentModel.load(tmp_path / "base", quantization), sample_spans(0)
    reference = create_stack(base, tmp_path, ranks=[4])[1]
    export_merged(tmp_path / "base", quantization, [tmp_path / "adapter0"], tmp_path / "merged")
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    assert_close(score_separately(merged, spans), score_separately(reference, spans))


@pytest.mark.parametrize(
    ("system_turn", "turn_count"),
    [("{{ raise_exception('no') }}", 1), ("", 1), ("{{ m.content }}", 2)],
)
def test_the_system_prompt_reaches_every_chat_template(system_turn, turn_count):
    tokenizer = train_tokenizer()
    tokenizer.chat_template = (
        "{% for m in messages %}{% if m.role == 'system' %}"
        f"{system_turn}"
        "{% else %}{{ m.content }}{% endif %}{% endfor %}"
    )
    chat = adapt_chat(
        tokenizer, [{"role": "system", "content": "A."}, {"role": "user", "content": "B."}]
    )
    assert len(chat) == turn_count
    assert tokenizer.apply_chat_template(chat, tokenize=False).replace("\n", "") == "A.B."
