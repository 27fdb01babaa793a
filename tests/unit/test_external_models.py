"""Adapters and full models that were trained outside the study, against PEFT's forward pass."""

import json

import peft
import pytest
import torch
from pydantic import ValidationError
from safetensors.torch import load_file, save_file

from conceptlab.components.spans import Span
from conceptlab.config.training import Lora, Variant
from conceptlab.errors import InputError
from conceptlab.modeling.adapters import write_adapter
from conceptlab.modeling.export import export_adapter, export_merged, split_stack
from conceptlab.modeling.external import check_same_tokenizer, copy_adapter, copy_full_model
from conceptlab.modeling.external_validation import check_external_directory
from conceptlab.modeling.loading import load_model
from conceptlab.scoring.resident_model import ResidentModel
from helpers.adapters import differentiate_scorer
from helpers.external_models import save_peft_adapter
from helpers.model_fixtures import create_random_adapter, create_tiny_model, train_tokenizer

SPANS = [Span((0, 5, 9, 7, 30, 2), 1), Span((0, 5, 9, 8, 31), 2), Span((0, 40, 7, 41), 1)]
TIED, BIASED = {"tie_word_embeddings": True}, {"attention_bias": True}
QUERY = {"target_modules": ["q_proj", "v_proj"]}
CASES = {
    "subset": ({}, QUERY | {"layers_to_transform": [1], "lora_dropout": 0.5}),
    "all_linear": ({}, {"target_modules": "all-linear"}),
    "tied_head": (TIED, {"target_modules": ["lm_head"]}),
    "tied_embeddings": (TIED, {"target_modules": ["embed_tokens", "up_proj"]}),
    "patterns": ({}, QUERY | {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 30}}),
    "rslora": ({}, QUERY | {"use_rslora": True}),
    "dora": ({}, {"target_modules": ["q_proj", "embed_tokens", "lm_head"], "use_dora": True}),
    "bias": (BIASED, QUERY | {"bias": "all"}),
    "lora_bias": (BIASED, QUERY | {"lora_bias": True}),
    "saved_modules": (TIED, QUERY | {"modules_to_save": ["lm_head", "mlp", "norm"]}),
    "trainable_tokens": (TIED, QUERY | {"trainable_token_indices": [5, 7]}),
    "parameters": ({}, {"target_modules": [], "target_parameters": ["q_proj.weight"]}),
    "pissa": ({}, QUERY | {"init_lora_weights": "pissa"}),
    "gpt2": ({"model_type": "gpt2"}, {"target_modules": ["c_attn"], "fan_in_fan_out": True}),
}


def score_directly(model):
    scores = []
    for span in SPANS:
        tokens = torch.tensor(span.tokens)
        with torch.no_grad():
            log_probs = model(input_ids=tokens[None]).logits[0, :-1].float().log_softmax(-1)
        scores.append(log_probs.gather(1, tokens[1:, None])[span.start - 1 :].sum().item())
    return scores


def score_resident(resident, adapters=()):
    return [score.log_prob for score in resident.create_scorer(adapters).score_spans(SPANS)]


def import_adapter(directory, model_options, lora_options):
    base, original, copied = (directory / name for name in ("base", "original", "copied"))
    create_tiny_model(**model_options).save_pretrained(base)
    save_peft_adapter(base, original, **lora_options)
    check_external_directory(original, "adapter", base)
    copied.mkdir()
    copy_adapter(original, copied)
    return base, original, copied


@pytest.mark.parametrize("case", CASES)
def test_adapter_scores_trains_and_exports_as_in_peft(case, tmp_path):
    base, original, copied = import_adapter(tmp_path, *CASES[case])
    expected = score_directly(peft.PeftModel.from_pretrained(load_model(base), original).eval())
    assert expected != pytest.approx(score_directly(load_model(base)), abs=0.01)
    resident = ResidentModel.load(base, external_adapter=split_stack(base, [copied])[2])
    assert score_resident(resident) == pytest.approx(expected, abs=1e-3)
    next_token = resident.create_scorer().predict_next_token(SPANS[2].tokens[:1])
    assert next_token.shape == (resident.model.config.vocab_size,)

    task = create_random_adapter(resident.layout, Lora(rank=2), seed=1)
    write_adapter(resident.layout, task, tmp_path / "task", "tiny")
    export_merged(base, "none", [copied, tmp_path / "task"], tmp_path / "merged")
    export_merged(base, "none", [copied], tmp_path / "parent")
    parent = ResidentModel.load(tmp_path / "parent")
    assert score_resident(parent) == pytest.approx(expected, abs=1e-3)
    tuned = score_directly(load_model(tmp_path / "merged"))
    assert score_resident(resident, [task]) == pytest.approx(tuned, abs=1e-3)
    gradient, expected_gradient = (
        differentiate_scorer(each.create_scorer(trainable=task), SPANS)[1]
        for each in (resident, parent)
    )
    torch.testing.assert_close(gradient, expected_gradient, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("case", ["dora", "tied_embeddings", "saved_modules"])
@pytest.mark.parametrize(("quantization", "dtype"), [("none", "bfloat16"), ("nf4", "float32")])
def test_adapter_is_not_merged_into_rounded_weights(case, quantization, dtype, tmp_path):
    base, original, copied = import_adapter(tmp_path, *CASES[case])
    model = peft.PeftModel.from_pretrained(load_model(base, quantization, dtype), original).eval()
    resident = ResidentModel.load(base, quantization, dtype, external_adapter=copied)
    assert resident.model.dtype == getattr(torch, dtype)
    tolerance = 0.02 if dtype == "bfloat16" else 1e-4
    assert score_resident(resident) == pytest.approx(score_directly(model), rel=tolerance)


def test_adapter_export_keeps_one_adapter_and_refuses_a_stack(tmp_path):
    base, original, copied = import_adapter(tmp_path, *CASES["dora"])
    export_adapter([copied], tmp_path / "exported", "tiny")
    exported, expected = (
        score_directly(peft.PeftModel.from_pretrained(load_model(base), path).eval())
        for path in (tmp_path / "exported", original)
    )
    assert exported == expected
    with pytest.raises(InputError, match="without --adapter"):
        export_adapter([copied, original], tmp_path / "stack", "tiny")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_type": "IA3"}, "expected 'LORA'"),
        ({"task_type": "SEQ_CLS"}, "expected 'CAUSAL_LM'"),
        ({"alora_invocation_tokens": [3]}, "alora_invocation_tokens"),
    ],
)
def test_other_peft_methods_are_refused(changes, message, tmp_path):
    base, original, _ = import_adapter(tmp_path, {}, QUERY)
    path = original / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        check_external_directory(original, "adapter", base)


@pytest.mark.parametrize(
    "options", [{"hidden_size": 32}, {"num_hidden_layers": 1}, {"model_type": "gpt2"}]
)
def test_adapter_of_another_base_is_refused_by_preflight_and_on_loading(options, tmp_path):
    _, original, copied = import_adapter(tmp_path, {}, QUERY)
    create_tiny_model(**options).save_pretrained(other := tmp_path / "other")
    with pytest.raises(InputError, match="does not fit the base"):
        check_external_directory(original, "adapter", other)
    with pytest.raises(InputError, match="does not fit the base"):
        ResidentModel.load(other, external_adapter=copied)


@pytest.mark.parametrize("name", ["lora_B", "lm_head"])
def test_adapter_with_a_missing_tensor_is_refused(name, tmp_path):
    base, _, copied = import_adapter(tmp_path, *CASES["saved_modules"])
    tensors = load_file(path := copied / "adapter_model.safetensors")
    save_file({key: each.clone() for key, each in tensors.items() if name not in key}, path)
    with pytest.raises(InputError, match="does not fit the base"):
        ResidentModel.load(base, external_adapter=copied)


def test_pickles_and_directories_of_the_other_kind_are_refused(tmp_path):
    base, original, _ = import_adapter(tmp_path, {}, QUERY)
    with pytest.raises(InputError, match="use `full_model`"):
        check_external_directory(base, "adapter", base)
    with pytest.raises(InputError, match="use `adapter`"):
        check_external_directory(original, "full_model", base)
    (original / "adapter_model.safetensors").rename(original / "adapter_model.bin")
    with pytest.raises(InputError, match="is a pickle"):
        check_external_directory(original, "adapter", base)


def test_sharded_model_is_copied_and_must_share_the_tokenizer(tmp_path, model_directory):
    model, original = create_tiny_model(seed=3), tmp_path / "original"
    model.save_pretrained(original, max_shard_size=100_000)
    train_tokenizer().save_pretrained(original)
    check_external_directory(original, "full_model", model_directory)
    check_same_tokenizer(original, model_directory)
    copy_full_model(original, tmp_path)
    assert score_directly(load_model(tmp_path)) == pytest.approx(score_directly(model), abs=1e-3)
    train_tokenizer(split_words=False).save_pretrained(original)
    with pytest.raises(InputError, match="vocabulary"):
        check_external_directory(original, "full_model", model_directory)
    with pytest.raises(InputError, match="pre_tokenizer"):
        check_same_tokenizer(original, model_directory)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "expected exactly one"),
        ({"objective": "ntp", "adapter": "a"}, "objective and adapter"),
        ({"adapter": "a", "margin": 1}, "Unknown key 'margin'"),
        ({"full_model": "a/{task}"}, "has {task}"),
    ],
)
def test_invalid_variant_is_refused(fields, message):
    with pytest.raises(ValidationError, match=message):
        Variant.model_validate(fields)


def test_trained_variant_settings_have_no_external_keys():
    assert Variant(objective="ntp").model_dump() == {"objective": "ntp", "source": None}
