"""The scorer as a model of lm-evaluation-harness, against the harness's own."""

import datasets
import pandas as pd
import pytest
from lm_eval.models.huggingface import HFLM

from conceptlab.errors import InputError
from conceptlab.integrations import harness
from conceptlab.scoring.scorer import Scorer
from helpers.harness_tasks import write_harness_tasks
from helpers.model_fixtures import create_tiny_model


@pytest.fixture
def definitions(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return write_harness_tasks(tmp_path / "tasks")


@pytest.mark.parametrize(
    ("name", "examples"), [("choice", 0), ("choice", 3), ("cloze", 0), ("rolling", 0)]
)
@pytest.mark.parametrize("max_length", [24, 2048])
def test_results_equal_those_of_the_hf_model(definitions, encoder, name, examples, max_length):
    model = create_tiny_model(max_position_embeddings=max_length)
    manager = harness.create_task_manager(name, definitions)
    ours, theirs = (
        harness.evaluate_task(each, name, manager, limit=30, num_fewshot=examples)
        for each in (
            harness.ScorerLM(Scorer(model), encoder),
            HFLM(model, tokenizer=encoder.tokenizer, batch_size=8),
        )
    )
    assert len(ours[0]) > 1
    assert len(ours[1]) == (0 if name == "rolling" else 30)
    for actual, expected in zip(ours, theirs, strict=True):
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-4)


def test_a_generation_task_is_refused(definitions):
    with pytest.raises(InputError, match="generates text"):
        harness.load_task_digest(
            "generation", harness.create_task_manager("generation", definitions)
        )
