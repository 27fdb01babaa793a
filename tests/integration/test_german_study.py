"""A German study with a thesaurus and both controls."""

import shutil

import pandas as pd
import pytest

from helpers.german import GSD_PATH, THESAURUS, write_thesaurus
from helpers.studies import Checkout


@pytest.fixture
def study(tmp_path, model_directory):
    study = Checkout(
        tmp_path,
        model_directory,
        language="de",
        domains=["news"],
        variants=["ntp", "loss_context", "loss_random", "loss_shuffled"],
        tasks=[],
        roles={"context": "terms"},
        sentences={"train": 40, "validation": 5, "test": 120},
        catalog={"sources": {"terms": {"kind": "thesaurus", "path": "terms.csv"}}},
    )
    write_thesaurus(tmp_path / "data/terms.csv")
    return study


@pytest.mark.skipif(not GSD_PATH.exists(), reason="needs the shared data")
def test_german_study_gets_a_verdict(study):
    shutil.copy(GSD_PATH, study.directory / "data/gsd.jsonl")
    corpora = {"news": {"files": ["gsd.jsonl"]}}
    study.run("--cores", "1", changes={"catalog": {"corpora": corpora}})
    sets = {
        name: pd.read_parquet(study.results / f"concepts/{name}/news/sets.parquet")
        for name in ("terms", "random", "shuffled")
    }
    sizes = sets["terms"].members.map(len)
    assert {*sets["terms"].word[sizes > 1].str.capitalize()} <= {*THESAURUS}
    assert (sizes > 1).sum() > 20
    assert sets["random"].members.map(len).equals(sizes)
    assert len(pd.read_parquet(study.results / "concepts/terms/news/distractors.parquet"))
    verdict = pd.read_csv(study.results / "tables/verdict.csv")
    assert "concept_ranking" in {*verdict.metric}
    assert verdict.change.notna().all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"roles": {"context": "wordnet"}}, "catalog.sources.wordnet: The source `wordnet` needs"),
        ({"language": "ro"}, "catalog.sources.random: Romanian has no list of slurs"),
        ({"language": "xx"}, "language: The language 'xx' is not supported"),
    ],
)
def test_missing_resource_is_a_preflight_error(study, changes, message):
    output = study.run("--cores", "1", changes=changes, fails=True)
    assert message in output
    assert "rule select_sentences" not in output
