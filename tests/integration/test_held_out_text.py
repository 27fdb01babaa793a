"""The first pass keeps held-out text of every kind out of a corpus's training split."""

import json

import pandas as pd
import pytest

from helpers.harness_tasks import write_harness_tasks
from helpers.studies import TASK, Checkout, count_computed
from helpers.texts import generate_sentences

SENTENCES = "results/test/corpora/news/sentences.parquet"
TEXTS, FILLERS = generate_sentences(160), generate_sentences(160, seed=1)


def write_labelled_rows(path, texts):
    labels = ["negative", "positive"] * (len(texts) // 2)
    pd.DataFrame({"text": texts, "label": labels}).to_csv(path, index=False)


def add_tasks(study, **file_names):
    for name, file_name in file_names.items():
        entry = {**TASK, "files": {"train": file_name}, "instruction": "Classify."}
        study.config["catalog"]["tasks"][name] = entry
        study.config["tasks"] = [*study.config["tasks"], name]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, model_directory):
    study = Checkout(
        tmp_path_factory.mktemp("leaks"),
        model_directory,
        domains=["news"],
        variants=["ntp"],
        tasks=[],
        roles={"context": "wordnet"},
        sentences={"train": 70},
        task_rows={"validation": 8, "test": 16},
        verdict={"metrics": ["in_domain_perplexity"]},
        evidence={
            "gold": {"path": "gold.csv"},
            "sentence_similarity": {"mine": "pairs.csv"},
            "benchmarks": {"tasks": ["choice"], "include_path": "harness"},
        },
    )
    data = study.directory / "data"
    (data / "news.txt").write_text("\n\n".join(TEXTS))
    rows = [f"{filler} {text}" for filler, text in zip(FILLERS, TEXTS, strict=True)]
    write_labelled_rows(data / "task.csv", rows[:100])
    pd.DataFrame({"text": rows[100:120]}).to_csv(data / "gold.csv")
    pd.DataFrame({"a": TEXTS[120:130], "b": TEXTS[130:140]}).to_csv(data / "pairs.csv")
    write_labelled_rows(data / "benchmark.csv", rows[140:])
    write_harness_tasks(data / "harness", "data/benchmark.csv")
    add_tasks(study, mine="task.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_DATASETS_CACHE", str(study.directory / "cache"))
        patch.setenv("HF_HUB_OFFLINE", "1")
        study.build(SENTENCES)
        yield study


def test_held_out_text_of_every_kind_is_excluded_and_counted(finished):
    training = pd.read_parquet(finished.directory / SENTENCES).query("split == 'train'").sentence
    rows = pd.read_parquet(finished.results / "tasks/mine/rows.parquet")
    task_training_text = " ".join(rows.texts[rows.split == "train"].str[0])
    assert len(training) == 70
    assert all(sentence in task_training_text for sentence in training)
    counts = json.loads((finished.results / "corpora/news/counts.json").read_text())
    expected_causes = {"held out in a task", "in a gold or ratings file", "in a benchmark"}
    assert set(counts["dropped"]) == expected_causes


def test_a_disjoint_task_changes_no_sentence_and_a_broken_one_blocks_only_itself(finished):
    (finished.directory / "data/broken.csv").write_text("other,columns\n1,2\n")
    add_tasks(finished, disjoint="reviews.csv", broken="broken.csv")
    nouns = "results/test/corpora/news/nouns.parquet"
    jobs = finished.build(nouns, "results/test/tasks/broken/rows.parquet", fails=True)
    assert set(count_computed(jobs)) == {"prepare_task", "find_overlaps", "find_nouns"}
    assert (finished.directory / nouns).is_file()
    assert (finished.results / "tasks/disjoint/rows.parquet").is_file()
    assert "broken.csv" in finished.read_log("prepare_task/broken")


def test_conem_excludes_other_data_sets_held_out_rows_and_its_errors_spare_ncp(finished):
    data = finished.directory / "data"
    write_labelled_rows(data / "trained.csv", TEXTS[:100])
    write_labelled_rows(data / "unseen.csv", TEXTS[50:])
    entry = {**TASK, "label_concepts": ["<SENTIMENT:NEGATIVE>", "<SENTIMENT:POSITIVE>"]}
    entries = {name: entry | {"files": {"train": f"{name}.csv"}} for name in ("trained", "unseen")}
    conem = {"datasets": ["trained"], "held_out": ["unseen"]}
    changes = {"tasks": ["mine"], "conem": conem, "catalog": {"datasets": entries}}
    targets = [f"results/test/conem/datasets/{name}/rows.parquet" for name in entries]
    finished.build(*targets, changes=changes)
    trained, unseen = (pd.read_parquet(finished.directory / path) for path in targets)
    training_texts = set(trained.texts[trained.split == "train"].str[0])
    assert training_texts.isdisjoint(unseen.texts[unseen.split != "train"].str[0])
    counts = json.loads((finished.results / "conem/datasets/trained/counts.json").read_text())
    assert counts["dropped"] == {"held out in another data set": 100 - len(trained)}

    (data / "unseen.csv").write_text("other,columns\n1,2\n")
    changes["sentences"] = {"train": 20}
    jobs = finished.build(SENTENCES, targets[0], changes=changes, fails=True)
    assert "prepare_dataset" not in jobs
    assert len(pd.read_parquet(finished.directory / SENTENCES).query("split == 'train'")) == 20
