"""A study with the example objective, source and metric as a user's own files."""

import shutil

import pandas as pd
import pytest

from helpers.model_fixtures import ROOT
from helpers.studies import Checkout, append_text, count_computed

CATALOG = {
    "variants": {
        "mine": {"objective": "objective.py:build_margin_terms", "source": "own", "margin": 0.1}
    },
    "sources": {"own": {"kind": "source.py:propose_substitutes", "keep": 3}},
    "metrics": {
        "pairs": {"kind": "metric.py:score_rows", "higher_is_better": True, "file": "pairs.csv"}
    },
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, model_directory):
    study = Checkout(
        tmp_path_factory.mktemp("laboratory"),
        model_directory,
        domains=["news"],
        variants=["ntp", "mine"],
        tasks=[],
        roles={"context": "own"},
        sentences={"train": 25, "validation": 3, "test": 10},
        verdict={"metrics": ["pairs", "in_domain_perplexity"]},
        catalog=CATALOG,
    )
    shutil.copytree(ROOT / "examples/components", study.directory, dirs_exist_ok=True)
    (study.directory / "helper.py").write_text("LIMIT = 1\n")
    append_text(study.directory / "objective.py", "import helper\nopen('imported', 'w').close()\n")
    words = ["dog", "cat", "bird", "horse", "fish", "goat"]
    pairs = {"context": [f"I saw a {word}" for word in words], "good": "today", "bad": "purple"}
    pd.DataFrame(pairs).to_csv(study.directory / "data/pairs.csv", index=False)
    study.run("--cores", "2")
    return study


@pytest.fixture
def study(finished, tmp_path):
    return finished.copy_to(tmp_path)


def test_components_get_a_verdict_and_their_own_descriptions(finished):
    verdict = pd.read_csv(finished.results / "tables/verdict.csv")
    assert verdict[["variant", "metric"]].values.tolist() == [
        ["mine", "pairs"],
        ["mine", "in_domain_perplexity"],
    ]
    assert verdict.change.notna().all()
    assert verdict.change.iloc[1] != 0
    page = (finished.results / "report.html").read_text()
    for text in ("Keeps each substitute", "Words that follow the same", "is more probable than"):
        assert text in page


@pytest.mark.parametrize(
    ("name", "expected", "unaffected"),
    [
        ("helper.py", {"post_train": 1, "score_metric": 1}, "build_sets"),
        ("source.py", {"build_sets": 1, "post_train": 1}, "find_nouns"),
        ("metric.py", {"score_metric": 3}, "post_train"),
    ],
)
def test_an_edit_reruns_only_the_jobs_that_use_the_file(study, name, expected, unaffected):
    append_text(study.directory / name, "CHANGED = True\n")
    counts = count_computed(study.plan())
    assert expected.items() <= counts.items()
    assert unaffected not in counts


def test_a_new_built_in_objective_reruns_nothing(study):
    objectives = study.directory / "src/conceptlab/objectives"
    shutil.copy(objectives / "ntp.py", objectives / "another.py")
    assert study.plan() == {}


def test_status_and_tables_do_not_import_the_file(study):
    (study.directory / "imported").unlink()
    assert "news/mine" in study.run(command="status")
    study.run(command="tables")
    assert "Keeps each substitute" in (study.results / "partial/report.html").read_text()
    assert not (study.directory / "imported").exists()


def test_a_bad_setting_is_a_preflight_error(study):
    changes = {"catalog": {"variants": {"mine": {"margin": -1}}}}
    output = study.run("--cores", "2", changes=changes, fails=True)
    assert "catalog.variants.mine: The settings of objective.py" in output
    assert "rule post_train" not in output


def test_an_error_names_the_file_and_line(study):
    path = study.directory / "metric.py"
    path.write_text("def score_rows(model, rows):\n    return rows.absent\n")
    output = study.run("--cores", "1", fails=True)
    assert f"{path}, line 2, in score_rows: AttributeError" in output
