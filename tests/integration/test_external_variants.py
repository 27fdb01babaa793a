"""A study with an adapter and a full model that were trained outside it."""

import shutil

import pandas as pd
import peft
import pytest
import torch

from conceptlab.cli.export import export_model
from conceptlab.cli.inference import ModelArtifact
from conceptlab.components.spans import Span
from conceptlab.modeling.loading import load_model, load_tokenizer
from helpers.external_models import save_peft_adapter
from helpers.model_fixtures import create_tiny_model
from helpers.studies import Checkout, count_computed

LORA = {"target_modules": ["q_proj", "lm_head"], "use_dora": True}
VARIANTS = {
    "theirs": {"adapter": "elsewhere/{domain}/seed{seed}"},
    "whole": {"full_model": "whole"},
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, model_directory):
    study = Checkout(
        tmp_path_factory.mktemp("external"),
        model_directory,
        domains=["news"],
        variants=["theirs", "ntp", "whole"],
        tasks=["snli"],
        seeds=[0, 1],
        sentences={"train": 9, "validation": 3, "test": 12},
        next_word_prompts=["I saw a"],
        verdict={"metrics": ["in_domain_perplexity", "downstream_accuracy"]},
        catalog={"variants": VARIANTS},
    )
    for seed in (0, 1):
        directory = study.directory / f"elsewhere/news/seed{seed}"
        save_peft_adapter(model_directory, directory, seed, **LORA)
    create_tiny_model(seed=5).save_pretrained(study.directory / "whole", max_shard_size=100_000)
    load_tokenizer(model_directory).save_pretrained(study.directory / "whole")
    study.run("--cores", "1")  # one worker runs every model in turn
    return study


def compute_log_prob(model, tokens):
    with torch.no_grad():
        loss = model(input_ids=torch.tensor([tokens]), labels=torch.tensor([tokens])).loss
    return -loss.item() * (len(tokens) - 1)


def test_each_model_is_scored_by_its_own_weights(finished, model_directory):
    adapters = {
        "news/theirs/seed0": finished.directory / "elsewhere/news/seed0",
        "news/theirs/seed1": finished.directory / "elsewhere/news/seed1",
        "news/ntp/seed1": finished.results / "adapters/news/ntp/seed1",
    }
    models = {
        name: peft.PeftModel.from_pretrained(load_model(model_directory), path).eval()
        for name, path in adapters.items()
    }
    models["base"] = load_model(model_directory)
    models["news/whole/seed1"] = load_model(finished.directory / "whole")
    tokenizer = load_tokenizer(model_directory)
    for name, model in models.items():
        row = pd.read_parquet(
            finished.results / f"perplexity/{name}/on_news/sentences.parquet"
        ).iloc[0]
        tokens = [0, *tokenizer.encode(row.sentence, add_special_tokens=False)]
        assert row.log_prob == pytest.approx(compute_log_prob(model, tokens), rel=1e-4), name


def test_report_states_unchecked_data_and_the_shared_model(finished):
    verdict = pd.read_csv(finished.results / "tables/verdict.csv")
    assert sorted(verdict.variant) == ["theirs", "theirs", "whole", "whole"]
    assert verdict.change.notna().all()
    page = (finished.results / "report.html").read_text()
    note = (
        "was trained outside this study. Its training data was not checked for leaks, and it has "
        "no loss curve."
    )
    assert f"theirs {note} whole {note} One model serves several of its seeds" in page


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("parent", ["adapters", "fine_tuned/snli"])
def test_exported_model_scores_as_the_artifact(finished, parent, variant, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    directory, tokens = finished.results / parent / f"news/{variant}/seed1", (0, 5, 9, 7, 30)
    export_model(directory, tmp_path / "exported")
    artifact = ModelArtifact.open(directory, "import_adapter", "import_model", "fine_tune")
    (score,) = artifact.load_scorer(artifact.list_stack())[0].score_spans([Span(tokens, 1)])
    expected = compute_log_prob(load_model(tmp_path / "exported"), tokens)
    assert score.log_prob == pytest.approx(expected, rel=1e-4)


def test_key_has_the_content_and_not_the_path(finished, tmp_path, model_directory):
    study = finished.copy_to(tmp_path)
    shutil.move(study.directory / "whole", study.directory / "moved")
    save_peft_adapter(model_directory, study.directory / "elsewhere/news/seed1", 7, **LORA)
    jobs = study.plan(changes={"catalog": {"variants": {"whole": {"full_model": "moved"}}}})
    assert count_computed(jobs) == dict.fromkeys(
        ["import_adapter", "score_perplexity", "fine_tune"], 1
    )


def test_missing_directory_is_a_preflight_error(finished, tmp_path):
    study = finished.copy_to(tmp_path)
    shutil.rmtree(study.directory / "elsewhere/news/seed1")
    output = study.run("--cores", "1", fails=True)
    assert "catalog.variants.theirs.adapter: elsewhere/news/seed1 is not a directory" in output
