"""A collected corpus through the workflow."""

import shutil

import pandas as pd
import pytest

from helpers.services import KEY, serve_collection_api
from helpers.studies import Checkout, append_text


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NYT_API_KEY", KEY)
    with serve_collection_api() as server:
        yield server


def test_the_rule_never_collects_again_unasked(server, tmp_path, model_directory):
    collection = {"service": "nyt", "documents": 9, "base_url": server.url}
    corpora = {"news": {"files": [], "collect": collection}}
    sizes = {"train": 1, "validation": 1, "test": 1}
    study = Checkout(tmp_path, model_directory, catalog={"corpora": corpora}, sentences=sizes)
    study.config["roles"] = {"context": "wordnet"}
    arguments = ("--cores", "1", "results/test/corpora/news/sentences.parquet")
    output = study.run(*arguments)
    assert len(pd.read_parquet(tmp_path / arguments[-1])) == 3

    shutil.rmtree(tmp_path / "results")
    output += study.run(*arguments)
    shutil.rmtree(tmp_path / "data/collected")
    append_text(tmp_path / "workflow/scripts/collect_corpus.py", "CHANGED = True\n")
    assert "which is missing" in study.run(*arguments, fails=True)

    assert len(server.requests) == 1
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY.encode() not in written + output.encode()
