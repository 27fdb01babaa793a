"""CONEM and its probes through the workflow."""

import pandas as pd

from helpers.archives import assert_archive_rebuilds_tables
from helpers.studies import TASK, Checkout

REVIEW = "<DOCTYPE:REVIEW>"


def test_the_targets_build_their_tables_and_choose_recipes_on_validation(tmp_path, model_directory):
    entry = {
        **TASK,
        "concepts": REVIEW,
        "label_concepts": ["<SENTIMENT:NEGATIVE>", "<SENTIMENT:POSITIVE>"],
    }
    checkout = Checkout(
        tmp_path,
        model_directory,
        conem={
            "model": {"name": str(model_directory)},
            "datasets": ["mine"],
            "held_out": ["unseen"],
            "recipes": ["paper", "phrases"],
            "rows": {"train": 16, "test": 8},
        },
        probes={"inputs_per_concept": 4, "noise_tokens": [2, 3], "epochs": [1]},
        catalog={"datasets": {"mine": entry, "unseen": {**entry, "stand_in": True}}},
    )
    checkout.run("--cores", "2", "conem", "probes")
    table = pd.read_csv(checkout.results / "tables/conem.csv", index_col="method")
    assert table["mine"].notna().all()
    assert list(table["unseen (stand-in)"].isna()) == list(table.index.str.contains("Separate"))
    recipes = pd.read_csv(checkout.results / "tables/conem_recipes.csv").query("run == 'mine'")
    assert (
        table["mine"]["Best recipe for Separate"]
        == recipes.recipe[recipes.validation_macro_f1.idxmax()]
    )
    assert len(pd.read_parquet(checkout.results / "conem/probes/probes.parquet")) == 2 * 18 * 2
    assert "data:image/svg" in (checkout.results / "report_probes.html").read_text()
    assert not (checkout.results / "adapters").exists()
    targets = ["--", "conem", "probes"]
    texts = assert_archive_rebuilds_tables(checkout, tmp_path, *targets, table_count=5)
    assert "8 test rows of mine" in texts

    checkout.delete_result("conem/classified/mine/tfidf")
    status = checkout.run("--", "conem", command="status").splitlines()
    rows = {line.split()[0]: line.split()[1:] for line in status if line}
    assert rows["mine"] == [*"#######", "."]
    assert rows["data"][-1] == "tfidf"
    assert "base" not in rows

    checkout.run("--", "conem", command="tables")
    partial = pd.read_csv(checkout.results / "partial/conem.csv", index_col="method")["mine"]
    assert list(partial.index[partial.isna()]) == ["TF-IDF"]
    assert not (checkout.results / "partial/verdict.csv").exists()
