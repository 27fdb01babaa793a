"""The study of `config/chat.yaml` on a tiny chat model, with a domain of whole documents added."""

import json
import math

import pandas as pd
import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM

from conceptlab.cli.classify import classify_texts
from helpers.chat import create_chat_tokenizer
from helpers.model_fixtures import ROOT, read_example_lines, save_model
from helpers.studies import Checkout

METRIC = """
def score_rows(model, rows):
    return model.score(zip(rows.context, rows.sentence))
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    tokenizer = create_chat_tokenizer("llama3")
    model_directory = save_model(tmp_path_factory.mktemp("chat_model"), tokenizer)
    study = Checkout(tmp_path_factory.mktemp("chat_study"), model_directory)
    lines = read_example_lines("science")
    documents = [" ".join(lines[index : index + 2]) for index in range(0, len(lines), 2)]
    (study.directory / "examples/abstracts.txt").write_text("\n".join(documents))
    (study.directory / "metric.py").write_text(METRIC)
    config = yaml.safe_load((ROOT / "config/chat.yaml").read_text())
    config["catalog"]["corpora"]["abstracts"] = {"files": ["abstracts.txt"], "unit": "document"}
    config["catalog"]["metrics"] = {
        "own": {"kind": "metric.py:score_rows", "higher_is_better": True}
    }
    study.config = config | {
        "study": "test",
        "model": {"name": str(model_directory)},
        "domains": ["advice", "abstracts"],
        "trained_domains": ["combined"],
        "verdict": {"metrics": ["concept_ranking", "own"]},
        "compute": {"threads": 1, "gpu": False},
    }
    study.run("--cores", "1")
    return study


def test_chat_study_gets_a_verdict_on_every_metric(study):
    verdict = pd.read_csv(study.results / "tables/verdict.csv")
    assert {"concept_ranking", "own"} <= {*verdict.metric}
    assert verdict.change.notna().all()


def test_perplexity_covers_the_assistants_turns(study):
    tokenizer = create_chat_tokenizer("llama3")
    model = AutoModelForCausalLM.from_pretrained(study.config["model"]["name"])
    corpus = pd.read_parquet(study.results / "corpora/advice/sentences.parquet")
    conversations = [*map(json.loads, corpus[corpus.split == "test"].messages.dropna())]
    losses = []
    for messages in conversations:
        for index in range(1, len(messages), 2):
            prompt = tokenizer.apply_chat_template(messages[:index], add_generation_prompt=True)
            tokens = torch.tensor(tokenizer.apply_chat_template(messages[: index + 1]).input_ids)
            logits = model(tokens[None]).logits[0, :-1]
            loss = torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none")
            losses += loss[len(prompt.input_ids) - 1 :].tolist()
    scores = pd.read_parquet(study.results / "perplexity/base/on_advice/sentences.parquet")
    assert len(conversations) == study.config["sentences"]["test"]
    assert scores.tokens.sum() == len(losses)
    assert -scores.log_prob.sum() == pytest.approx(math.fsum(losses), rel=1e-4)


def test_classify_uses_the_chat_template(study, capsys):
    directory = study.results / "fine_tuned/reviews/combined/ntp/seed0"
    expected = pd.read_parquet(directory / "predictions.parquet").iloc[0]
    assert (
        study.read_provenance("fine_tuned/reviews/combined/ntp/seed0")[0]["settings"]["wording"][
            "prompt_format"
        ]
        == "chat"
    )
    classify_texts(directory, text=expected.texts[0])
    assert f",{expected.most_probable}," in capsys.readouterr().out
