"""The manual's configs by their plans, and the way from `conceptlab init` to one's own report."""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter

import jsonschema
import pandas as pd
import pytest
import yaml

from conceptlab.cli.planning import plan_workflow
from conceptlab.config.schema import render_schema
from conceptlab.files import read_json
from helpers.model_fixtures import ROOT
from helpers.recorded_studies import run_conceptlab
from helpers.texts import generate_sentences

OWN_STUDY = {"post_train": 9, "fine_tune": 10, "ask_for_synonyms": 0, "train_concepts": 0}
PAPER = {"post_train": 20, "fine_tune": 189, "train_concepts": 49}
# For each page, the job counts of its YAML blocks in turn.
EXPECTED_PLANS = {
    "data": [
        OWN_STUDY | {"download_source_model": 0, "download_task": 0, "download_ratings": 0},
        PAPER,
        PAPER | {"collect_corpus": 3},
        PAPER | {"build_sets": 6},
        PAPER | {"judge_sets": 2, "score_substitutes": 21, "score_sentence_pairs": 21},
        PAPER | {"score_benchmark": 42},
    ],
    "verdict": [
        PAPER | {"post_train": 100, "fine_tune": 945},
        {"post_train": 80, "tabulate_sweep": 1},
    ],
    "cluster": [PAPER, PAPER | {"download_source_model": 0}, PAPER],
    "method": [{"post_train": 12, "rank_substitutes": 3}],
    "laboratory": [
        {"post_train": 12, "build_sets": 9},
        PAPER,
        PAPER | {"score_metric": 21},
        {"post_train": 4, "import_adapter": 4, "import_model": 4, "fine_tune": 117},
    ],
    "trainer": [{"post_train": 1, "import_adapter": 1}],
    "conem": [{"train_concepts": 14, "prepare_dataset": 1, "post_train": 0}],
}
PRESETS = {
    "config": PAPER,
    "cpu": {"post_train": 20, "fine_tune": 18, "download_ratings": 0},
    "demo": {"post_train": 9, "train_concepts": 4, "download_task": 0},
    "starter": {"post_train": 12, "ask_for_synonyms": 0, "train_concepts": 0},
    "chat": {"post_train": 2, "fine_tune": 3, "ask_for_synonyms": 0},
    "seeds": {"post_train": 18, "fine_tune": 0},
    "paper_seeds": {"post_train": 140, "train_concepts": 0},
    "followup": {"post_train": 9, "download_corpus": 1, "fine_tune": 0},
}


def assert_plan(path, expected):
    # Editors read YAML 1.2, in which a date is a string.
    config = json.loads(json.dumps(yaml.safe_load(path.read_text()), default=str))
    jsonschema.validate(config, read_json(ROOT / "config/schema.json"))
    with plan_workflow(["--configfile", str(path)]) as (_, planner):
        counts = Counter(job.rule for job in planner.jobs if not job.original)
    assert {rule: counts[rule] for rule in expected} == expected, path.read_text()
    return planner.study


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda path: path.stem)
def test_each_config_of_the_manual_plans_what_it_says(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples/components", tmp_path, dirs_exist_ok=True)
    blocks = re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    for block, expected in zip(blocks, EXPECTED_PLANS.get(page.stem, []), strict=True):
        (tmp_path / "example.yaml").write_text(block)
        study = assert_plan(tmp_path / "example.yaml", expected)
        assert study.quantization == "none" or study.study != "mine"


def test_tutorial_config_plans_nine_trainings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (config,) = re.findall(r"(?s)<<'EOF'\n(.*?)EOF", (ROOT / "docs/tutorial.md").read_text())
    (tmp_path / "example.yaml").write_text(config)
    assert_plan(tmp_path / "example.yaml", {"post_train": 9, "fine_tune": 0})


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_plans_what_it_says(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_plan(ROOT / f"config/{name}.yaml", PRESETS[name])


def test_the_schema_and_the_resource_table_are_current():
    assert (ROOT / "config/schema.json").read_text() == render_schema(), "run `make format`"
    with pytest.raises(jsonschema.ValidationError, match="learning_rat"):
        jsonschema.validate(
            {"fine_tuning": {"learning_rat": 1}}, read_json(ROOT / "config/schema.json")
        )
    subprocess.run([sys.executable, "tools/update_docs.py", "--check"], cwd=ROOT, check=True)


def test_the_marked_edits_lead_from_init_to_a_report_on_ones_own_data(tmp_path, model_directory):
    run_conceptlab(tmp_path, "init", ".")
    texts, path = generate_sentences(150), tmp_path / "conceptlab.yaml"
    for name, lines in (("a", texts[:60]), ("b", texts[30:90])):
        (tmp_path / "data" / name).mkdir(parents=True)
        rows = pd.DataFrame({"body": lines, "id": [f"{name}{n}" for n in range(60)]})
        rows.to_json(tmp_path / "data" / name / "part.json", orient="records")
    pd.DataFrame({"message": texts[90:], "urgent": [0, 1] * 30}).to_csv(
        tmp_path / "data/tickets.csv"
    )
    config = yaml.safe_load(path.read_text())
    task = {"files": {"train": "tickets.csv"}, "columns": ["message"], "label_column": "urgent"}
    edits = {
        "study": "mine",
        "note": "",
        "data_dir": "data",
        "domains": ["a", "b"],
        "tasks": ["urgency"],
        "catalog": {
            "corpora": {n: {"files": n, "text_column": "body", "id_column": "id"} for n in "ab"},
            "tasks": {
                "urgency": task
                | {"labels": ["no", "yes"], "values": [0, 1], "instruction": "Urgent?"}
            },
        },
    }
    assert all(re.search(rf"^{key}:(\n.*)?.*EDIT", path.read_text(), re.MULTILINE) for key in edits)
    path.write_text(yaml.safe_dump(config | edits | {"model": {"name": str(model_directory)}}))
    run_conceptlab(tmp_path, "run", "--cores", "2")

    results = tmp_path / "results/mine"
    assert "loss_random" in (results / "report.html").read_text()
    # The domains share documents under their own ids.
    sentences = pd.concat(map(pd.read_parquet, results.glob("corpora/*/sentences.parquet")))
    assert sentences.split.eq("train").groupby(sentences.sentence.to_numpy()).nunique().max() == 1
    assert "held out in another domain" in (results / "tables/dropped.csv").read_text()
