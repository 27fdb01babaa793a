import json
import random
from types import SimpleNamespace

import datasets
import pandas as pd
import pytest
import yaml

from conceptlab.cli.classify import _read_cell_format, _read_rows
from conceptlab.config.data import CellFormat, Hub, Labelling
from conceptlab.config.study import load_study
from conceptlab.data.cells import clean_cell
from conceptlab.data.hub import download_dataset
from conceptlab.data.tasks import prepare_task
from conceptlab.errors import InputError
from conceptlab.files import write_json
from helpers.model_fixtures import ROOT, SHARED, needs_shared
from helpers.texts import generate_sentences, replace_one_word

TASK = Labelling(columns=["text"], label_column="y", labels=["no", "yes"], values=[0, 1])
ROW_LIMITS = {"validation": 10, "test": 20}


def save_rows(directory, rows, name="train"):
    pd.DataFrame(rows).to_csv(directory / f"{name}.csv", index=False)
    return [directory / f"{name}.csv"]


@pytest.mark.parametrize("with_test_file", [False, True])
def test_no_text_or_group_is_in_two_splits(tmp_path, with_test_file):
    rows = pd.DataFrame(
        {"text": generate_sentences(300), "y": [0, 1] * 150, "g": [n // 3 for n in range(300)]}
    )
    files = {"train": save_rows(tmp_path, pd.concat([rows, rows[:9]]))}
    if with_test_file:
        files["test"] = save_rows(tmp_path, rows[::7], "test")
    task = TASK.model_copy(update={"group_column": "g"})
    table, read, dropped = prepare_task(task, files, ROW_LIMITS, 0)
    texts = table.texts.str[0]
    assert texts.is_unique
    assert table.groupby(texts.map(rows.set_index("text").g)).split.nunique().max() == 1
    assert table.split.value_counts()[["validation", "test"]].tolist() == [10, 20]
    assert (read, dropped["duplicate"]) == (309 + 43 * with_test_file, 9)
    if with_test_file:
        assert set(texts[table.split != "test"]).isdisjoint(rows.text[::7])
        assert set(texts[table.split == "test"]) <= set(rows.text[::7])


def test_labels_may_be_values_or_names_and_others_are_counted(tmp_path):
    texts, written = generate_sentences(60), ["0", "1.0", " YES", "No", "-1", ""] * 10
    table, _, dropped = prepare_task(
        TASK, {"train": save_rows(tmp_path, {"text": texts, "y": written})}, ROW_LIMITS, 0
    )
    expected = {
        text: ["no", "yes", "yes", "no"][n % 6] for n, text in enumerate(texts) if n % 6 < 4
    }
    assert dict(zip(table.texts.str[0], table.label, strict=True)) == expected
    assert dropped == {"label outside the list": 20}


@pytest.mark.parametrize(
    ("labels", "message"), [([1, 2], "no row has the label 'no'"), (["a", "b"], "most rows")]
)
def test_labels_that_are_coded_otherwise_are_an_error(tmp_path, labels, message):
    path = save_rows(tmp_path, {"text": generate_sentences(40), "y": labels * 20})
    with pytest.raises(InputError, match=message):
        prepare_task(TASK, {"train": path}, ROW_LIMITS, 0)


def test_a_data_sets_own_class_names_outrank_the_configured_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    rows = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "y": [0, 1, -1]})
    rows.cast_column("y", datasets.ClassLabel(names=["yes", "no"])).to_parquet(
        tmp_path / "set/train.parquet"
    )
    download_dataset(Hub(id=str(tmp_path / "set")), tmp_path, "y", TASK.labels)
    assert pd.read_parquet(tmp_path / "train.parquet").y.fillna("").tolist() == ["yes", "no", ""]
    with pytest.raises(InputError, match="no split 'dev'"):
        download_dataset(Hub(id=str(tmp_path / "set"), test="dev"), tmp_path)


@needs_shared
def test_the_configured_tasks_read_their_real_samples():
    catalog = load_default_catalog()
    samples = yaml.safe_load((ROOT / "config/cpu.yaml").read_text())["catalog"]["tasks"]
    assert set(catalog.tasks) - set(samples) == {"suicidal_ideation"}
    tables = {}
    for name, entry in samples.items():
        files = {split: [SHARED / "data" / path] for split, path in entry["files"].items()}
        sizes = {"validation": 200, "test": 2000}
        tables[name], _, dropped = prepare_task(catalog.tasks[name], files, sizes, 0)
        assert dropped.get("label outside the list", 0) == (45 if name == "snli" else 0)
    assert tables["hate_speech"].label.mode()[0] == "offensive language"
    assert (
        tables["spam"][tables["spam"].texts.str[0].str.contains("VIAGRA")].label.mode()[0] == "spam"
    )
    assert not tables["empathetic_dialogues"].texts.str[0].str.contains("_comma_").any()


@pytest.mark.parametrize(
    ("values", "spellings"),
    [
        (["no", "yes"], ["No.", "\uff59\uff45\uff53"]),
        (["0", "10"], ["0.00", "1.0E+01"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
    ],
)
def test_labels_are_found_as_people_spell_them(tmp_path, values, spellings):
    task = Labelling(columns=["text"], label_column="label", labels=["a", "b"], values=values)
    texts = [f"{letter} \x1b[32mtext\x1b[0m {index}" for index in range(20) for letter in "ab"]
    pd.DataFrame({"text": texts, "label": spellings * 20}).to_csv(tmp_path / "rows.csv")
    rows, _, dropped = prepare_task(
        task, {"train": [tmp_path / "rows.csv"]}, {"validation": 2, "test": 2}, 0
    )
    assert (len(rows), dropped) == (40, {})
    assert all(t[0].startswith(f"{n} text ") for t, n in zip(rows.texts, rows.label, strict=True))


@pytest.mark.parametrize("with_test_file", [False, True])
def test_near_copies_of_held_out_rows_are_dropped_and_counted(tmp_path, with_test_file):
    generator, texts = random.Random(0), generate_sentences(150)
    forms = [
        texts,
        [f'"{t[:-1]}!!"' for t in texts],
        [replace_one_word(t, generator) for t in texts],
    ]
    rows = pd.DataFrame(
        [(t, n % 2, n) for form in forms for n, t in enumerate(form)], columns=[*("text", "y", "n")]
    )
    files = {"train": save_rows(tmp_path, rows[40 * with_test_file :])}
    if with_test_file:
        files["test"] = save_rows(tmp_path, rows[:40], "test")
    table, _, dropped = prepare_task(TASK, files, ROW_LIMITS, 0)
    originals = table.texts.str[0].map(rows.set_index("text").n)
    assert table.groupby(originals).split.nunique().max() == 1
    assert dropped["near-copy of a held-out row"] > 5


def test_too_few_single_label_groups_are_an_error(tmp_path):
    groups = [n % 4 for n in range(200)]
    rows = {"text": generate_sentences(200), "y": [g % 2 for g in groups], "g": groups}
    task = TASK.model_copy(update={"group_column": "g"})
    with pytest.raises(InputError, match="three or more groups of 'g'"):
        prepare_task(task, {"train": save_rows(tmp_path, rows)}, ROW_LIMITS, 0)


@pytest.mark.parametrize("seed", range(5))
def test_every_split_has_every_label_if_the_groups_allow_it(tmp_path, seed):
    groups = [n % 6 for n in range(240)]
    rows = {"text": generate_sentences(240), "y": [g % 2 for g in groups], "g": groups}
    task = TASK.model_copy(update={"group_column": "g"})
    table = prepare_task(task, {"train": save_rows(tmp_path, rows)}, ROW_LIMITS, seed)[0]
    assert list(table.groupby("split").label.nunique()) == [2, 2, 2]


def test_a_test_file_that_codes_one_class_otherwise_is_an_error(tmp_path):
    files = {
        "train": save_rows(tmp_path, {"text": generate_sentences(40), "y": [0, 1] * 20}),
        "test": save_rows(
            tmp_path, {"text": generate_sentences(30, 1), "y": [0, 0, "Y"] * 10}, "test"
        ),
    }
    with pytest.raises(
        InputError, match=r"test\.csv: no row has the label 'yes', but some have \['Y'"
    ):
        prepare_task(TASK, files, ROW_LIMITS, 0)


def test_a_single_test_row_may_be_requested(tmp_path):
    files = {"train": save_rows(tmp_path, {"text": generate_sentences(60), "y": [0, 1] * 30})}
    table, _, _ = prepare_task(TASK, files, {"validation": 1, "test": 1}, 0)
    assert table.split.value_counts().to_dict() == {"train": 58, "validation": 1, "test": 1}


def load_default_catalog():
    return load_study(yaml.safe_load((ROOT / "config/config.yaml").read_text())).catalog


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (json.dumps([['Café "A"\nis open.', '<p>Café "A" is open.</p>'], None, "Bye"]), None),
        (json.dumps('Café "A"\nis open.\n\nBye'), None),
        ('Café "A" is open. Bye', None),
        ("[SPAM] Buy now", "[SPAM] Buy now"),
        ("[1, 2]", "[1, 2]"),
    ],
)
def test_a_mime_tree_gives_the_messages_text(cell, expected):
    cleaned = clean_cell(cell, CellFormat(text_format="mime_json"))
    assert cleaned == (expected or 'Café "A" is open. Bye')


def test_the_spam_task_trains_on_decoded_text(tmp_path):
    texts = generate_sentences(40)
    cells = [json.dumps([[f"{text}\n", f"<html><p>{text}</p></html>"]]) for text in texts]
    files = {"train": save_rows(tmp_path, {"text": cells, "label": [0, 1] * 20})}
    table = prepare_task(load_default_catalog().tasks["spam"], files, ROW_LIMITS, 0)[0]
    assert sorted(table.texts.str[0]) == sorted(texts)


@pytest.mark.parametrize("column", ["sentiment", "sentiment_score"])
def test_econ_news_takes_either_label_column(tmp_path, column):
    texts, entry = generate_sentences(40), load_default_catalog().datasets["econ_news"]
    files = {"train": save_rows(tmp_path, {"combined_text": texts, column: [-1, 1] * 20})}
    table = prepare_task(entry, files, ROW_LIMITS, 0)[0]
    assert set(table.texts.str[0][table.label == "negative"]) == set(texts[::2])


def test_a_file_without_a_header_is_named_as_such(tmp_path):
    path = tmp_path / "train.csv"
    pd.DataFrame({"text": generate_sentences(40), "y": [0, 1] * 20}).to_csv(path, header=False)
    with pytest.raises(InputError, match="no header"):
        prepare_task(TASK, {"train": [path]}, ROW_LIMITS, 0)


def test_classify_reads_cells_as_the_models_training_rows_were_read(tmp_path):
    task = TASK.model_copy(update={"replace": {"_comma_": ","}, "text_format": "mime_json"})
    record = {"settings": {"task": task.model_dump()}, "output_digests": {"rows.parquet": "1"}}
    write_json(tmp_path / "tasks/mine/rows.provenance.json", record)
    inputs = {"tasks/mine/rows.parquet": "1"}
    artifact = SimpleNamespace(
        directory=tmp_path / "fine_tuned/mine/base/seed0", provenance={"inputs": inputs}
    )
    rows = _read_rows(['["Yes_comma_ please."]'], ["text"], _read_cell_format(artifact, "mine"))
    assert list(rows.text) == ["Yes, please."]
    inputs["tasks/mine/rows.parquet"] = "2"
    with pytest.raises(InputError, match="changed or is missing"):
        _read_cell_format(artifact, "mine")
