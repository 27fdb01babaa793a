"""A whole study on a GPU."""

import json

import pandas as pd
import pytest

from helpers.studies import TASK, Checkout

pytestmark = pytest.mark.gpu


def test_a_study_runs_every_stage_and_agrees_with_the_cpu(tmp_path, model_directory):
    model = {"name": str(model_directory)}
    dataset = {**TASK, "label_concepts": ["<SENTIMENT:NEGATIVE>", "<SENTIMENT:POSITIVE>"]}
    study = Checkout(
        tmp_path,
        model_directory,
        parts=["ncp", "conem", "probes"],
        quantization="nf4",
        compute={"gpu": True},
        domains=["news"],
        variants=["ntp", "loss_context"],
        tasks=["snli"],
        roles={"context": "rerank"},
        evidence={"word_similarity": {"mine": "similar.csv"}},
        conem={"model": model, "datasets": ["mine"], "held_out": [], "recipes": ["paper"]},
        probes={"inputs_per_concept": 4, "noise_tokens": [2], "epochs": [1]},
        catalog={"sources": {"rerank": {"model": model}}, "datasets": {"mine": dataset}},
    )
    (tmp_path / "data/similar.csv").write_text("a,b,score\ncar,auto,9\ncar,tree,1\nway,road,7\n")
    study.run("--cores", "4")
    records = [json.loads(p.read_text()) for p in study.results.rglob("*.provenance.json")]
    assert all(record["gpu"] for record in records if "model" in record)
    assert {"cross_domain.csv", "downstream.csv", "conem.csv"} <= set(study.read_tables())

    scores = "perplexity/base/on_news/sentences.parquet"
    study.run(
        *("--cores", "4", f"results/cpu/{scores}"),
        changes={"study": "cpu", "compute": {"gpu": False}},
    )
    on_gpu, on_cpu = (pd.read_parquet(tmp_path / "results" / s / scores) for s in ("test", "cpu"))
    assert list(on_gpu.log_prob) == pytest.approx(list(on_cpu.log_prob), rel=0.02)
