"""A sweep with a point whose training diverges."""

import pandas as pd

from helpers.archives import assert_archive_rebuilds_tables
from helpers.studies import Checkout

RATE = "post_training.learning_rate"


def test_a_diverged_point_loses_in_a_sweep_and_fails_a_plain_study(tmp_path, model_directory):
    study = Checkout(
        tmp_path / "study",
        model_directory,
        domains=["arxiv", "news"],
        trained_domains=["news"],
        variants=["ntp", "loss_dictionary"],
        tasks=["snli"],
        sentences={"test": 12},
        sweep={RATE: [0.01, 1e30]},
    )
    study.build()
    verdict, points, selection = (
        pd.read_csv(study.results / f"tables/{name}.csv")
        for name in ("verdict", "sweep", "sweep_selection")
    )
    assert len(verdict.verdict.dropna()) == 3
    assert {*verdict.point, *verdict.baseline_point} == {"learning_rate-0.01"}
    assert list(points.verdict == "diverged") == list(points[RATE] == 1e30)
    assert list(selection.diverged == "yes") == list(selection[RATE] == 1e30)
    chosen = selection.query("chosen == 'yes'")
    assert chosen[["cross_domain_loss", "validation_accuracy"]].notna().all(axis=None)
    assert "diverged, and lose: loss_dictionary at" in (study.results / "report.html").read_text()
    assert study.plan() == {}
    assert_archive_rebuilds_tables(study, tmp_path, table_count=41)

    del study.config["sweep"]
    changes = {"post_training": {"learning_rate": 1e30}, "study": "plain"}
    output = study.run("tabulate_verdict", "--cores", "1", changes=changes, fails=True)
    logs = [path.read_text() for path in study.results.with_name("plain").rglob("*.log")]
    assert any("finite" in text for text in logs), output
