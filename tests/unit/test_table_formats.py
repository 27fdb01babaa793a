"""Tables as databases, Excel, `json.dump`, zstd and `datasets` write them."""

import json
import lzma
import math
import random
from compression import zstd

import datasets
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from conceptlab.data import json_records
from conceptlab.data.table_reader import iter_rows
from conceptlab.errors import InputError
from conceptlab.files import expand_path

TEXTS = ["café", "b'quoted'", "last"]


def read_rows(path, *columns):
    return [row for file in expand_path(path) for _, row in iter_rows(file, columns)]


def write_workbook(path, rows, merged_ranges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell_range in merged_ranges:
        book.active.merge_cells(cell_range)
    book.create_sheet("Empty")
    book.save(path)
    return path


@pytest.mark.parametrize(
    "convert",
    [
        lambda values: pa.array(values, pa.binary()),
        lambda values: pa.array(values, pa.large_binary()),
        lambda values: pa.array(values, pa.binary_view()),
        lambda values: pa.array(values).dictionary_encode(),
        lambda values: pa.array([value.ljust(12, b"\0") for value in values], pa.binary(12)),
    ],
)
def test_binary_parquet_columns_are_decoded(tmp_path, convert):
    values = [text.encode() for text in TEXTS]
    table = pa.table({"text": convert(values), "nested": [[{"word": v}] for v in values]})
    pq.write_table(table, tmp_path / "a.parquet")
    assert read_rows(tmp_path, "text", "nested") == [[t, [{"word": t}]] for t in TEXTS]


def test_only_a_requested_binary_column_must_be_utf8(tmp_path):
    pq.write_table(pa.table({"text": ["a"], "image": [b"\x89PNG"]}), tmp_path / "a.parquet")
    assert read_rows(tmp_path, "text") == [["a"]]
    with pytest.raises(InputError, match="binary column 'image' is not UTF-8"):
        read_rows(tmp_path, "image")


def test_excel_escapes_are_decoded_once(tmp_path):
    rows = [["text"], ["a_x000D_\nb"], ["a_x0009_b"], ["a_x005F_x000D_b"], ["max_x_value"]]
    expected = [["a\r\nb"], ["a\tb"], ["a_x000D_b"], ["max_x_value"]]
    assert read_rows(write_workbook(tmp_path / "a.xlsx", rows), "text") == expected


@pytest.mark.parametrize("offset", [0, 2])
def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path, offset):
    rows = [
        ["Tickets"],
        ["group", "text", "label", "review"],
        [None, None, None, "date"],
        [17, "a", 0],
        [None, "b"],
        [None, "c", 1],
        [None, "no group", 1],
        ["x", "two rows high", 0],
        [],
        ["y", "last", 1],
    ]
    corners = [(1, 1, 1, 4), (2, 1, 3, 1), (2, 2, 3, 2), (2, 3, 3, 3), (4, 1, 6, 1), (4, 3, 5, 3)]
    corners += [(8, 1, 9, 1), (8, 2, 9, 2), (8, 3, 9, 3), (10, 1, 12, 1), (4, 7, 5, 8)]
    letter = openpyxl.utils.get_column_letter
    ranges = [
        f"{letter(left + offset)}{top + offset}:{letter(right + offset)}{bottom + offset}"
        for top, left, bottom, right in corners
    ]
    shifted = [[]] * offset + [[None] * offset + row for row in rows]
    path = write_workbook(tmp_path / "a.xlsx", shifted, ranges)
    assert [(n - offset, row) for n, row in iter_rows(path, ["group", "text", "label"])] == [
        (4, ["17", "a", "0"]),
        (5, ["17", "b", "0"]),
        (6, ["17", "c", "1"]),
        (7, ["", "no group", "1"]),
        (8, ["x", "two rows high", "0"]),
        (10, ["y", "last", "1"]),
    ]


@pytest.mark.parametrize("name", ["a.jsonl.zst", "RC_2023-01.zst", "A.JSONL.ZST"])
def test_zstd_with_a_long_window(tmp_path, name):
    content = "".join(json.dumps({"body": text}) + "\n" for text in TEXTS).encode()
    frame = bytearray((compressor := zstd.ZstdCompressor()).compress(content) + compressor.flush())
    frame[5] = (31 - 10) << 3  # the Window_Descriptor of `--long=31`, without a 2 GB compressor
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.ZstdDecompressor().decompress(frame)
    (tmp_path / name).write_bytes(frame)
    assert read_rows(tmp_path, "body") == [[text] for text in TEXTS]


def test_xz(tmp_path):
    (tmp_path / "a.txt.xz").write_bytes(lzma.compress("\n".join(TEXTS).encode()))
    assert read_rows(tmp_path, "text") == [[text] for text in TEXTS]


@pytest.mark.parametrize("seed", range(10))
def test_a_json_array_equals_its_json_lines_at_any_block_size(tmp_path, monkeypatch, seed):
    generator = random.Random(seed)
    values = [math.nan, math.inf, -math.inf, None, 1.5, 10**30, "NaN", '"], [', "😀\n", [1, [2]]]
    records = [{"id": index, "value": generator.choice(values)} for index in range(40)]
    (tmp_path / "a.json").write_text(json.dumps(records, indent=generator.choice([None, 2])))
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    monkeypatch.setattr(json_records, "BLOCK_BYTES", generator.randint(1, 50))
    rows = read_rows(tmp_path / "a.json", "id", "value")
    assert rows == read_rows(tmp_path / "a.jsonl", "id", "value")
    assert [value == "" for _, value in rows] == [
        record["value"] is None or record["value"] is math.nan for record in records
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[ ]", "no rows"),
        ('[{"text": "a"},\n]', "Trailing comma"),
        ('[{"text": "a"}', "row 1: .*Expecting ',' or ']'"),
        ('[{"text": "a"}, {"text": b}]', "row 2: .*Expecting value"),
        ('[{"text": "a"}]\n[{"text": "b"}]', "text follows the JSON array"),
    ],
)
def test_an_invalid_json_array_is_refused(tmp_path, content, message):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=message):
        read_rows(tmp_path, "text")


def test_a_saved_dataset_gives_its_rows_once(tmp_path):
    datasets.Dataset.from_dict({"text": TEXTS}).save_to_disk(tmp_path, num_shards=2)
    datasets.load_from_disk(tmp_path).map(lambda row: {"text": row["text"].upper()})
    assert any(tmp_path.glob("cache-*.arrow"))
    assert read_rows(tmp_path, "text") == [[text] for text in TEXTS]


def test_the_splits_of_a_saved_dataset_dict_are_not_mixed(tmp_path):
    splits = {"train": TEXTS[:2], "test": TEXTS[2:]}
    parts = {name: datasets.Dataset.from_dict({"text": texts}) for name, texts in splits.items()}
    datasets.DatasetDict(parts).save_to_disk(tmp_path)
    assert read_rows(tmp_path / "train", "text") == [[text] for text in TEXTS[:2]]
    with pytest.raises(InputError, match=r"save_to_disk.*one split: .*test, .*train"):
        read_rows(tmp_path, "text")
