"""What `ConceptTrainer` accepts and refuses, its example, and the code that a report gives."""

import json
import random
import runpy

import datasets
import pytest
import torch

import conceptlab
from conceptlab.config.report import describe_settings
from conceptlab.config.study import load_study
from conceptlab.errors import InputError
from conceptlab.integrations.trainer_data import pack_lengths
from conceptlab.pipeline.configuration import read_config
from conceptlab.report.model_card import render_model_card
from conceptlab.report.training_code import render_training_code
from helpers.chat import create_chat_tokenizer
from helpers.concept_trainer import (
    LINES,
    add_concepts,
    create_arguments,
    create_model,
    create_rows,
    create_trainer,
)
from helpers.model_fixtures import ROOT

ROW = create_rows("text", 1)[0]


@pytest.fixture(scope="module")
def model():
    return create_model()


@pytest.mark.parametrize(
    "options",
    [
        {"truncation_mode": "keep_end"},
        {"packing_strategy": "wrapped"},
        {"loss_type": "dft"},
        {"label_smoothing_factor": 0.1},
        {"neftune_noise_alpha": 5},
        {"activation_offloading": True},
        {"router_aux_loss_coef": 0.1},
        {"chat_template_path": "owner/model"},
        {"eos_token": "<missing>"},
        {"max_length": 1},
        {"assistant_only_loss": True},
        {"completion_only_loss": True},
        {"dataset_text_field": "body"},
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_unsupported_option_is_refused_by_name(tmp_path, tokenizer, model, options):
    arguments = create_arguments(tmp_path, pytest.importorskip("trl").SFTConfig, **options)
    with pytest.raises(InputError, match=f"{min(options)}="):
        create_trainer(model, tokenizer, [ROW], arguments)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"text": ROW["text"]}, {}, "Add it with conceptlab.annotate"),
        (ROW | {"text": "So " + ROW["text"]}, {}, "after the last change to the text"),
        (ROW | {"concepts": []}, {}, "has no target"),
        ({"text": "<s>user\nHello</s>"}, {"objective": "ntp"}, "already rendered"),
        ({"text": 3}, {"objective": "ntp"}, "expected only strings"),
        (create_rows("completion", 1)[0], {"max_length": 3}, "No row of train_dataset"),
        (ROW, {"objective": "concept_los"}, "concept_loss"),
        (ROW, {"objective_settings": {"concept_wieght": 1}}, "concept_weight"),
        (ROW, {"objective_settings": {"mass_threshold": 0.5}}, "log_sum"),
        (ROW, {"objective": lambda text: [text.span]}, "expected a Term"),
    ],
)
def test_invalid_input_is_refused(tmp_path, tokenizer, model, row, options, message):
    with pytest.raises(InputError, match=message):
        create_trainer(model, tokenizer, [row], create_arguments(tmp_path), **options)


def test_dropped_and_truncated_rows_are_counted(tmp_path, tokenizer, model, caplog):
    rows = [{"text": text} for text in (ROW["text"], None, "", "It is.")]
    arguments = create_arguments(tmp_path)
    trainer = create_trainer(model, tokenizer, rows, arguments, objective="ntp", max_length=8)
    assert len(trainer.train_dataset) == 2
    assert "of 4 rows, 1 were truncated to max_length=8, and 2 were dropped" in caplog.text


def test_equivalent_formats_have_equal_losses(tmp_path, model):
    trainer = create_trainer(model, create_chat_tokenizer(), [ROW], create_arguments(tmp_path))
    [chat] = create_rows("messages", 1)
    names = {"user": "human", "assistant": "gpt"}
    turns = [{"from": names[m["role"]], "value": m["content"]} for m in chat["messages"]]
    sharegpt = {"conversations": turns, "concepts": chat["concepts"]}
    for pair in [(ROW, ROW | {"text": ROW["text"] + "</s>"}), (chat, sharegpt)]:
        first, second = (trainer.evaluate(datasets.Dataset.from_list([row])) for row in pair)
        assert first["eval_loss"] == second["eval_loss"] != first["eval_ntp_loss"]


def test_non_finite_loss_stops_training(tmp_path, tokenizer):
    def build_terms(text):
        return [conceptlab.Term([text.span], pool=lambda scores: scores.sum().log())]

    arguments = create_arguments(tmp_path)
    trainer = create_trainer(create_model(), tokenizer, [ROW], arguments, objective=build_terms)
    with pytest.raises(FloatingPointError, match="loss=nan at step 1"):
        trainer.train()


def test_augmented_loss_is_independent_of_token_budget(tmp_path, tokenizer, model):
    dataset = datasets.Dataset.from_list([add_concepts({"text": " ".join(LINES[:4])})])
    arguments = create_arguments(tmp_path)
    first, second = (
        create_trainer(
            model, tokenizer, dataset, arguments, objective="augment", token_budget=budget
        ).evaluate(dataset)["eval_loss"]
        for budget in (1, 10**6)
    )
    assert first == pytest.approx(second, rel=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_packing_keeps_each_row_within_capacity(seed):
    lengths = random.Random(seed).choices(range(1, 21), k=50)
    bins = pack_lengths(lengths, 20)
    totals = sorted(sum(lengths[index] for index in indices) for indices in bins)
    assert sorted(index for indices in bins for index in indices) == [*range(50)]
    assert totals[-1] <= 20 < totals[0] + totals[1]


def test_example_lowers_the_concept_loss(tmp_path, model_directory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (corpus := tmp_path / "corpus.txt").write_text(f"{LINES[0]}\n" * 5)
    options = "--use_cpu --max_steps 3 --learning_rate 0.01 --logging_steps 1 --save_steps 3"
    train_adapter = runpy.run_path(ROOT / "examples" / "trainer.py")["train_adapter"]
    train_adapter(str(model_directory), corpus, str(tmp_path / "out"), options.split())
    state = json.loads((tmp_path / "out" / "checkpoint-3" / "trainer_state.json").read_text())
    assert state["log_history"][-1]["loss"] < state["log_history"][0]["loss"] - 0.5
    assert (tmp_path / "out" / "adapter_model.safetensors").is_file()


def create_study(model_name):
    variant = {"objective": "concept_loss", "source": "control", "concept_weight": 0.25}
    sources = {"broad": {"kind": "wordnet", "relation": "hypernyms"}}
    sources["control"] = {"kind": "shuffled", "like": "context"}
    config = {
        "model": {"name": model_name},
        "quantization": "none",
        "roles": {"context": "broad"},
        "variants": ["ntp", "mine"],
        "sets": {"max_members": 3},
        "post_training": {"epochs": 1, "weight_decay": 0.1, "lora": {"rank": 4}},
        "catalog": {"variants": {"mine": variant}, "sources": sources},
    }
    return load_study(read_config(config))


def test_training_code_trains_the_variant(tmp_path, model_directory, monkeypatch):
    study = create_study(str(model_directory))
    code = render_training_code(study.resolve_variant("mine"), describe_settings(study))
    assert "annotate(dataset, 'wordnet', relation='hypernyms', max_members=3)" in code
    assert code.index("'wordnet'") < code.index("'shuffled'")
    assert "objective_settings={'concept_weight': 0.25}" in code
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    lines = (json.dumps({"text": line}) for line in LINES[:6])
    (tmp_path / "corpus.jsonl").write_text("\n".join(lines))
    exec(code, namespace := {})
    trainer = namespace["trainer"]
    assert (trainer.state.global_step, trainer.args.weight_decay) == (1, 0.1)
    assert trainer.model.peft_config["default"].r == 4
    assert torch.tensor(trainer.state.log_history[-1]["train_loss"]).isfinite()


@pytest.mark.parametrize("report_time", ["1", "3"])
def test_model_card_takes_the_source_from_a_later_report(tmp_path, report_time):
    study = create_study("owner/base")
    report = {"finished": report_time, "settings": {"settings": describe_settings(study)}}
    (tmp_path / "report.provenance.json").write_text(json.dumps(report))
    provenance = {
        "finished": "2",
        "model": {"name": "owner/base", "revision": "main"},
        "packages": {"conceptlab": "0"},
        "wildcards": {"variant": "mine"},
        "settings": {
            "identity": {"variant": "mine", "train_domain": "news", "seed": 0},
            "quantization": "nf4",
            "variant": study.resolve_variant("mine").model_dump(),
            "training": study.post_training.model_dump(),
        },
    }
    directory = tmp_path / "adapters" / "news" / "mine" / "seed0"
    card = render_model_card(provenance, None, is_adapter=True, directory=directory)
    assert "quantization_config=nf4" in card.partition("conceptlab.ConceptTrainer")[2]
    assert "LoraConfig(r=4" in card
    assert ("relation='hypernyms'" in card) == (report_time == "3")
    assert ("Replace the source's name" in card) == (report_time == "1")
