"""No training split overlaps a held-out set that a model trained on it is scored on."""

import random
from itertools import product

import pandas as pd
import pytest
from rapidfuzz.distance import Levenshtein

from conceptlab.config.data import Labelling, Sentences
from conceptlab.data import corpora
from conceptlab.data.documents import DocumentGroups
from conceptlab.data.overlaps import OverlapIndex, find_containing_rows, list_distinct_passages
from conceptlab.data.spool import TextSpool
from conceptlab.data.tasks import find_dataset_overlaps, iter_row_texts, prepare_task
from conceptlab.data.text import normalize_group_id, split_words
from helpers.texts import generate_sentences, replace_one_word

TASK = Labelling(columns=["text"], label_column="y", labels=["no", "yes"], values=[0, 1])
ROW_LIMITS = {"validation": 6, "test": 10}
SIZES = Sentences(train=40, validation=5, test=8)


@pytest.fixture
def load_groups(request):
    def load_groups(documents, seed=0, covered=None):
        spool = TextSpool()
        request.addfinalizer(spool.__exit__)
        rows = ([each] if isinstance(each, str) else each for each in documents)
        return DocumentGroups(rows, spool, seed, covered)

    return load_groups


def write_task(path, texts):
    pd.DataFrame({"text": texts, "y": [n % 2 for n in range(len(texts))]}).to_csv(path)
    return {"train": [path]}


def list_texts(table, is_training):
    rows = table[(table.split == "train") == is_training]
    return list(rows.sentence if "sentence" in rows else rows.texts.str[0])


def list_sentences(texts):
    """Return the words of each sentence. A generated sentence has 13."""
    all_words = map(split_words, texts)
    return [words[n : n + 13] for words in all_words for n in range(0, len(words), 13)]


def compute_min_distance(first_texts, second_texts):
    pairs = product(list_sentences(first_texts), list_sentences(second_texts))
    return min(Levenshtein.distance(first, second) for first, second in pairs)


@pytest.mark.parametrize("seed", range(5))
def test_no_pair_of_a_training_split_and_a_held_out_set_leaks(tmp_path, load_groups, seed):
    """Every source draws its sentences from one pool, in texts of one to three sentences."""
    generator, pool = random.Random(seed), generate_sentences(500, seed)

    def generate_texts(count, has_edits=False):
        def generate_sentence():
            text = generator.choice(pool)
            edited = replace_one_word(text, generator) if has_edits else text
            return generator.choice([text, text.upper(), text[:-1] + "!", edited])

        sizes = generator.choices([1, 2, 3], k=count)
        return [" ".join(generate_sentence() for _ in range(size)) for size in sizes]

    files = {name: write_task(tmp_path / f"{name}.csv", generate_texts(100)) for name in "abcde"}
    tables = {name: prepare_task(TASK, files[name], ROW_LIMITS, seed)[0] for name in files}
    tasks, datasets = [tables[name] for name in "ab"], {name: tables[name] for name in "cde"}
    for name, excluded in find_dataset_overlaps(datasets.items(), "cd").items():
        datasets[name], _, dropped = prepare_task(
            TASK, files[name], ROW_LIMITS, seed, None, excluded
        )
        assert dropped["held out in another data set"] == len(excluded) > 0
        assert list_texts(datasets[name], False) == list_texts(tables[name], False)

    task_texts = [text for rows in tasks for text in iter_row_texts(rows[rows.split != "train"])]
    gold_texts, benchmark_texts = generate_texts(15, True), generate_texts(15)
    readers = {
        "task": lambda: task_texts,
        "gold": lambda: gold_texts,
        "benchmark": lambda: (f"Question: {text}" for text in benchmark_texts),
    }
    documents = [generate_texts(200, True) for _ in range(2)]
    # A concept file keeps the second domain's documents whole.
    groups = [load_groups(documents[0], seed), load_groups(documents[1], seed, {*documents[1]})]
    exclusions = corpora.find_overlaps(groups, SIZES, readers)
    domains = []
    for name, group, excluded in zip("xy", groups, exclusions, strict=True):
        table, dropped = corpora.select_sentences(group, SIZES, excluded)
        assert all(dropped[cause] == len(each) for cause, each in excluded.items())
        domains.append(table.assign(domain=name))
    assert {cause for each in exclusions for cause in each} == {corpora.OTHER_DOMAIN, *readers}
    domains.append(corpora.combine_domains(domains, SIZES))

    scored = [*(list_texts(table, False) for table in domains + tasks), gold_texts, benchmark_texts]
    for table, held_out in product(domains, scored):
        assert compute_min_distance(list_texts(table, True), held_out) > 2
    labelled_pairs = [*zip(tasks, tasks, strict=True)]
    labelled_pairs += product([datasets["c"], datasets["d"]], datasets.values())
    for trained, scored_table in labelled_pairs:
        assert compute_min_distance(list_texts(trained, True), list_texts(scored_table, False)) > 2


@pytest.mark.parametrize(
    ("held_out", "is_overlap"),
    [
        ("It rained. The old farmer sold 12 red boxes near the bridge. We left.", True),
        ("A title the old farmer sold 12 red boxes near the bridge and left", True),
        ("We left early today. The old farmer sold 12 blue boxes near the bridge!", True),
        ("sold 12 red boxes near", True),
        ("The old farmer sold 7 red boxes near the bridge", True),
        ("near the bridge", False),
        ("The old farmer sold 12 cows to a neighbour of his last year.", False),
    ],
)
def test_overlap_is_symmetric_and_independent_of_segmentation(held_out, is_overlap):
    texts = [held_out, "The old farmer sold 12 red boxes near the bridge."]
    for indexed, query in (texts, texts[::-1]):
        index = OverlapIndex()
        index.add(indexed)
        assert (query in index) == is_overlap


def test_exclusions_do_not_depend_on_the_batch_size_or_on_disjoint_text(load_groups, monkeypatch):
    texts = generate_sentences(300)
    groups, readers = [load_groups(texts)], {"task": lambda: texts[:200]}
    (expected,) = corpora.find_overlaps(groups, SIZES, readers)
    assert len(expected["task"]) > SIZES.train
    monkeypatch.setattr(corpora, "MIN_SPARE_CANDIDATES", 0)
    readers["gold"] = lambda: generate_sentences(100, seed=1)
    assert corpora.find_overlaps(groups, SIZES, readers) == [expected]


def test_boilerplate_is_no_overlap_but_a_rare_shared_sentence_is():
    texts, signature = generate_sentences(42), "Thank you for contacting our support team."
    rows = [f"{text} {signature}" for text in texts[:40]]
    held_out = [f"{texts[40]} {texts[3]} {signature}", f"{texts[41]} {signature}"]
    assert find_containing_rows([*rows, texts[41]], list_distinct_passages(held_out)) == {3, 40}


@pytest.mark.parametrize(
    "spellings",
    [
        ["17", "17.0", " 17.00", "017", "1.7E+01", "+17", "\uff11\uff17"],
        ["C-17", "c-17 "],
        ["12345678901234567890", "12345678901234567890.0"],
    ],
)
def test_spellings_of_one_id_are_one_group(load_groups, spellings):
    assert len({*map(normalize_group_id, spellings)}) == 1
    texts = generate_sentences(len(spellings))
    assert len(load_groups(zip(texts, spellings, strict=True))) == 1


def test_distinct_ids_stay_distinct():
    ids = ["17", "170", "17.5", "-17", "17a", "9007199254740992", "9007199254740993", "1e999999999"]
    assert len({*map(normalize_group_id, ids)}) == len(ids)


def test_a_group_is_in_one_split_across_files_and_formats(tmp_path):
    groups = [n // 4 for n in range(120)]
    rows = pd.DataFrame({"text": generate_sentences(120), "y": [0, 0, 1, 1] * 30, "g": groups})
    rows[::2].to_parquet(tmp_path / "train.parquet")
    rows[1:40:2].astype({"g": float}).to_csv(tmp_path / "test.csv")
    files = {"train": [tmp_path / "train.parquet"], "test": [tmp_path / "test.csv"]}
    task = TASK.model_copy(update={"group_column": "g"})
    table, _, dropped = prepare_task(task, files, ROW_LIMITS, 0)
    assert (
        table.groupby(table.texts.str[0].map(rows.set_index("text").g)).split.nunique().max() == 1
    )
    assert dropped == {"shares its text or group with a held-out row": 20}
