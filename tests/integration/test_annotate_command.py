import csv
import json
import os
import shutil
import subprocess
import sys

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from conceptlab import cli
from conceptlab.errors import InputError
from conceptlab.integrations import annotate_inputs, annotate_shards
from conceptlab.integrations.annotate import annotate
from conceptlab.integrations.annotate_inputs import InputFiles
from conceptlab.pipeline.paths import PROJECT_DIRECTORY

TEXTS = ["The cars stopped at the bridge.", "Café owners bought a house.", "It was a problem."]


def write_records(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def read_rows(*paths, **options):
    files = InputFiles(paths, **options)
    shards = [*files.iter_shards(files.measure_extent().schema, 2)]
    assert all(shard.schema == shards[0].schema and len(shard) <= 2 for shard in shards)
    return pa.concat_tables(shards).to_pylist()


def run_command(*arguments):
    cli.main(["annotate", *map(str, arguments)])


@pytest.fixture
def job_indices(monkeypatch):
    """Runs the jobs in this process, in place of Snakemake."""
    indices = []

    def run_jobs(plan, arguments):
        for index in plan.list_pending_indices():
            indices.append(index)
            annotate_shards.annotate_shard(plan, index)

    monkeypatch.setattr(cli.annotate, "_run_jobs", run_jobs)
    return indices


def test_workflow_writes_the_missing_shard(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    records = [{"id": index, "text": text} for index, text in enumerate(TEXTS)]
    write_records(tmp_path / "my corpus.jsonl", records)
    output = tmp_path / "out {x}"
    arguments = ["my corpus.jsonl", "-o", output, "--shard-size", 2, "--set", "max_members=3"]
    with monkeypatch.context() as patch:
        patch.setattr(cli.annotate, "_run_jobs", lambda p, _: annotate_shards.annotate_shard(p, 0))
        patch.setattr(cli.annotate, "_print_summary", lambda _: None)
        run_command(*arguments)
    (first,) = output.glob("*.parquet")
    inode = first.stat().st_ino
    run_command(*arguments, "--cores", 1)
    assert "3 rows in 2 shards, 1 to annotate" in capsys.readouterr().out
    assert first.stat().st_ino == inode
    expected = annotate(datasets.Dataset.from_list(records), max_members=3)
    result = datasets.load_dataset(str(output), split="train", cache_dir=str(tmp_path / "cache"))
    assert (result.to_list(), result.features) == (expected.to_list(), expected.features)


def test_other_inputs_or_settings_are_not_mixed_in(tmp_path, job_indices):
    path = write_records(tmp_path / "corpus.jsonl", [{"text": text} for text in TEXTS])
    arguments = [tmp_path, "--output", tmp_path / "out", "--shard-size", 2]
    run_command(*arguments, "--dry-run")
    assert not (tmp_path / "out").exists()
    run_command(*arguments)
    run_command(*arguments)
    assert job_indices == [0, 1]
    with pytest.raises(SystemExit, match=r"has 2 shards.*--overwrite"):
        run_command(*arguments, "--set", "relation=hypernyms")
    write_records(path, [{"text": TEXTS[0]}])
    with pytest.raises(SystemExit, match=r"has 2 shards.*--overwrite"):
        run_command(*arguments)
    run_command(*arguments, "--overwrite")
    assert pq.read_table(tmp_path / "out")["text"].to_pylist() == TEXTS[:1]


@pytest.mark.slurm
def test_each_shard_is_a_slurm_job(tmp_path):
    write_records(tmp_path / "corpus.jsonl", [{"text": text} for text in TEXTS])
    shutil.copytree(PROJECT_DIRECTORY / "slurm", tmp_path / "slurm")
    annotate_shards.get_tagger_directory()  # the cluster has no network
    command = [
        *("nsenter", f"--net={os.environ['CONCEPTLAB_TEST_NETNS']}", sys.executable, "-c"),
        *("from conceptlab.cli import main; main()", "annotate", "corpus.jsonl", "-o", "out"),
        *("--shard-size", "2", "--profile", "slurm", "--latency-wait", "5"),
        *("--slurm-init-seconds-before-status-checks", "3", "--seconds-between-status-checks", "1"),
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    command = [*command[:2], "scontrol", "show", "job", "--oneliner"]
    jobs = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert sum(str(tmp_path) in job for job in jobs) == 2
    table = pq.read_table(tmp_path / "out")
    assert table["text"].to_pylist() == TEXTS
    assert [row[-1]["members"][0] for row in table["concepts"].to_pylist()] == [
        "bridge",
        "house",
        "problem",
    ]


def test_conversations_are_read_from_csv_and_from_json_features(tmp_path, job_indices):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": TEXTS[2]}]
    with (tmp_path / "chats.csv").open("w") as file:
        csv.writer(file).writerows([["messages"], [json.dumps(messages)]])
    features = datasets.Features(messages=datasets.List(datasets.Json()))
    datasets.Dataset.from_dict({"messages": [messages]}, features).save_to_disk(tmp_path / "saved")
    for name in ("chats.csv", "saved"):
        run_command(tmp_path / name, "-o", output := tmp_path / f"{name}_out")
        (row,) = datasets.load_dataset(
            str(output), split="train", cache_dir=str(tmp_path / "cache")
        )
        assert row["messages"] == messages
        assert [(each["message"], each["start"]) for each in row["concepts"]] == [(1, 9)]


def test_job_saves_nothing_after_a_source_file_changed(tmp_path):
    (terms := tmp_path / "terms.csv").write_text("word,substitutes\nbridge,viaduct\n")
    files = InputFiles([write_records(tmp_path / "corpus.jsonl", [{"text": TEXTS[0]}])])
    options = {"path": str(terms)}
    plan, extent = annotate_shards.plan_shards(files, tmp_path / "out", "thesaurus", options)
    annotate_shards.write_job_inputs(plan, files, extent.schema)
    terms.write_text("word,substitutes\nbridge,span\n")
    with pytest.raises(InputError, match="shard 0 was not saved"):
        annotate_shards.annotate_shard(plan, 0)
    assert plan.list_pending_indices() == [0]


def test_formats_give_the_same_texts(tmp_path):
    (tmp_path / "a.txt").write_text("\r\n".join(TEXTS), encoding="utf-8-sig")
    (tmp_path / "b.csv").write_text("\n".join(["Text", *TEXTS]), encoding="utf-16")
    (tmp_path / "c.json").write_text(json.dumps(TEXTS))
    pq.write_table(pa.table({"TEXT": [text.encode() for text in TEXTS]}), tmp_path / "d.parquet")
    datasets.Dataset.from_dict({"text": TEXTS}).save_to_disk(tmp_path / "e")
    paths = [*sorted(tmp_path.glob("?.*")), *tmp_path.glob("e/*.arrow")]
    assert read_rows(*paths) == [{"text": text} for text in TEXTS] * 5


def test_columns_of_later_rows_are_in_every_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(annotate_inputs, "CHUNK_ROWS", 1)
    message = {"role": "assistant", "content": "A car."}
    records = [{"messages": [message], "score": 1}] * 2
    last = {"messages": [message | {"name": "bot"}], "score": 0.5, "id": 2**60}
    rows = read_rows(write_records(tmp_path / "chats.jsonl", [*records, last]))
    assert rows[2] == last
    assert rows[0] == {"messages": [message | {"name": None}], "score": 1, "id": None}


def test_column_of_mixed_types_is_refused_or_dropped(tmp_path):
    path = write_records(tmp_path / "a.jsonl", [{"text": "A", "id": 1}, {"text": "B", "id": "x"}])
    with pytest.raises(InputError, match=r"column 'id'.*--drop-column"):
        read_rows(path)
    assert read_rows(path, dropped_columns=["id"]) == [{"text": "A"}, {"text": "B"}]
    with pytest.raises(InputError, match="Did you mean 'id'"):
        read_rows(path, dropped_columns=["id", "idd"])
