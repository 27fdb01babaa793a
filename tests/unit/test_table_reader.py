import bz2
import gzip
import json
import textwrap
from compression import zstd

import pandas as pd
import pytest

from conceptlab.data import text_files
from conceptlab.data.table_reader import read_strings, read_table
from conceptlab.errors import InputError
from conceptlab.files import expand_path
from helpers.texts import generate_sentences

ROWS = [["NA", "1"], ['He said "café", twice; yes', "0"], ["null", "1"], ["007", "0"]]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
CSV = FRAME.to_csv(index=False)
JSONL = "".join(json.dumps({"text": text, "label": int(label)}) + "\n" for text, label in ROWS)
FILE_VARIANTS = {
    "clean.csv": CSV,
    "bom.csv": "\ufeff" + CSV,
    "crlf.CSV": CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": FRAME.to_csv(index=False, sep=";"),
    "excel-hint.csv": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t"),
    "tabs.txt": FRAME.to_csv(index=False, sep="\t"),
    "with-index.csv": FRAME.to_csv(),
    "title.csv": "My reviews, 2024\n\n" + CSV,
    "empty-rows.csv": CSV.replace("\n", "\n\n,\n"),
    "header-case.csv": CSV.replace("text,label", " Text ,LABEL"),
    "joined.csv": CSV.replace("null", "text,label\nnull"),
    "clean.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n").replace('"text"', '"Text"'),
    "windows-1252.csv": CSV.encode("cp1252"),
    "utf-16.txt": FRAME.to_csv(index=False, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "big-endian.csv": ("\ufeff" + CSV).encode("utf-16-be"),
    "array.json": FRAME.to_json(orient="records", indent=2),
    "array.jsonl": FRAME.to_json(orient="records", force_ascii=False).encode("utf-16"),
    "lines.json": JSONL,
    "floats.jsonl": JSONL.replace("}", ".0}"),
}


def write_file(directory, name, content):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, name):
    assert (
        read_table(write_file(tmp_path, name, FILE_VARIANTS[name]), ["text", "label"])
        .to_numpy()
        .tolist()
        == ROWS
    )


def test_parquet_and_excel_give_the_clean_result(tmp_path):
    typed = FRAME.astype({"label": float}).rename(columns=str.upper)
    typed.to_parquet(tmp_path / "rows.parquet")
    with pd.ExcelWriter(tmp_path / "rows.xlsx") as book:
        pd.DataFrame({"About": ["this file"]}).to_excel(book, sheet_name="Notes")
        typed.to_excel(book, sheet_name="Rows", startrow=2, index=False)
    for name in ("rows.parquet", "rows.xlsx"):
        assert read_table(tmp_path / name, ["text", "label"]).to_numpy().tolist() == ROWS


def test_commas_are_text_in_a_file_of_one_column(tmp_path):
    for name, header in (("lines.txt", ""), ("column.csv", "text\n")):
        path = write_file(tmp_path, name, header + "Well, yes\n\nNo; never\n")
        assert list(read_table(path, ["text"]).text) == ["Well, yes", "No; never"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\nWell, yes,1\n", "row 2: 3 cells under a header of 2"),
        ("a.csv", "text,label\nfine,1\ncut off", "row 3: 1 cells"),
        ("a.csv", 'text,label\nfine,1\n"open,1\nnext,0\n', "row 3: unexpected end"),
        ("a.csv", "txt,label\na,1\n", "no column 'text'. Did you mean 'txt'"),
        ("a.csv", "Good,1\nBad,0\n", "no column 'text'.*no header row"),
        ("a.csv", "Text,TEXT,label\na,b,1\n", "several columns are named 'text'"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "", "no rows"),
        ("a.csv", "text,label\na,1".encode("utf-16-le"), "without a byte-order mark"),
        (
            "a.csv",
            ("text,label\n" + f"{'é' * 999},1\n" * 999).encode() + b"\xe9,1",
            "mixes encodings",
        ),
        ("a.json", '[{"text": "a", "label": 1}, {"te', "not a readable .json file"),
        ("a.jsonl", '{"text": "a", "lable": 1}', "no column 'label'. Did you mean 'lable'"),
        ("a.jsonl", JSONL + '{"text": ', "row 5: not one JSON object"),
        ("a.jsonl", "[1]", "row 1: not a JSON object"),
        ("a.jsonl", '{"text": ["a"], "label": 1}', "row 1: 'text' holds several values"),
        ("a.jsonl", "x" * 1_000_001, "row 1: over 1,000,000 characters"),
        ("a.parquet", CSV, "not a readable .parquet file"),
        ("a.xlsx", CSV, "not a readable .xlsx file"),
        ("a.xls", CSV, "Did you mean '.xlsx'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_names_itself_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message) as raised:
        read_strings(write_file(tmp_path, name, content), ["text", "label"])
    assert str(tmp_path / name) in str(raised.value)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(text_files.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than 4 GB"):
        read_table(tmp_path / "huge.csv", ["text"])


def test_a_small_parquet_file_of_too_many_rows_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_ROWS", 3)
    FRAME.to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(InputError, match="over 3 rows"):
        read_table(tmp_path / "rows.parquet", ["text"])


@pytest.mark.parametrize(
    "texts",
    [
        ['"It opens here', "between", 'and closes here"'],
        ['"Hello," he said', '"whole"', 'a 5" disk'],
        ['never "closed', '"', "last"],
    ],
)
@pytest.mark.parametrize("columns", [["text", "label"], ["label", "text"]])
def test_stray_quotes_in_an_unquoted_tsv_are_text(tmp_path, texts, columns):
    frame = pd.DataFrame({"text": texts, "label": "1"})[columns]
    content = "\n".join(map("\t".join, [columns, *frame.to_numpy().tolist()]))
    assert list(read_table(write_file(tmp_path, "a.tsv", content), columns).text) == texts


@pytest.mark.parametrize("text", ['"Hello," he said', "two\nlines", "a\ttab"])
def test_a_quoted_tsv_keeps_its_quoting(tmp_path, text):
    pd.DataFrame({"label": [0, 1], "text": [text, "b"]}).to_csv(tmp_path / "a.tsv", sep="\t")
    assert list(read_table(tmp_path / "a.tsv", ["text", "label"]).text) == [text, "b"]


@pytest.mark.parametrize("name", ["clean.jsonl", "tabs.tsv"])
@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".zst", zstd)])
def test_compressed_files(tmp_path, monkeypatch, name, suffix, module):
    content = FILE_VARIANTS[name].encode()
    compressed = module.compress(content[:30]) + module.compress(content[30:])
    path = write_file(tmp_path, name + suffix, compressed)
    assert read_table(path, ["text", "label"]).to_numpy().tolist() == ROWS
    with pytest.raises(InputError, match="not a readable"):
        read_table(write_file(tmp_path, name + suffix, compressed[:-5]), ["text", "label"])
    monkeypatch.setattr(text_files, "MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="larger than"):
        read_table(write_file(tmp_path, name + suffix, module.compress(content * 50)), ["text"])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_encoding_is_found_far_into_a_file(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 101)
    lines = ["plain"] * 500 + ["It’s £4 at the café"] * 500
    path = write_file(tmp_path, "a.txt", "\n".join(lines).encode(encoding))
    assert list(read_table(path, ["text"]).text) == lines


def test_a_key_that_some_records_lack_is_an_empty_cell(tmp_path):
    path = write_file(tmp_path, "a.jsonl", '{"text": "a"}\n{"text": "b", "title": "c"}\n{}')
    assert read_table(path, ["title", "text"]).to_numpy().tolist() == [["", "a"], ["c", "b"]]


@pytest.mark.parametrize("width", [50, 72, 120])
@pytest.mark.parametrize("separator", ["\n\n", "\r\n\r\n"])
def test_hard_wrapped_prose_gives_whole_paragraphs(tmp_path, width, separator):
    paragraphs = [" ".join(generate_sentences(5, seed)) for seed in range(20)]
    content = separator.join(textwrap.fill(paragraph, width) for paragraph in paragraphs)
    assert list(read_table(write_file(tmp_path, "a.txt", content), ["text"]).text) == paragraphs


@pytest.mark.parametrize("transform", [str, lambda text: text[:-1].lower()])
def test_one_document_a_line_is_not_taken_for_wrapped_prose(tmp_path, transform):
    lines = [*map(transform, generate_sentences(100))]
    assert list(read_table(write_file(tmp_path, "a.txt", "\n".join(lines)), ["text"]).text) == lines


def test_a_parquet_file_that_expands_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_FILE_BYTES", 10**6)
    pd.DataFrame({"text": ["a" * 1000] * 2000}).to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(InputError, match="larger than"):
        read_table(tmp_path / "rows.parquet", ["text"])


def test_directories_and_globs_give_their_data_files(tmp_path):
    directory = tmp_path / "data [1]"
    (directory / "sub").mkdir(parents=True)
    for name in ("b.txt", "a.csv", "sub/c.txt", ".DS_Store", "_SUCCESS", "README.md", "~$a.xlsx"):
        (directory / name).touch()

    def expand(pattern):
        return [str(path.relative_to(directory)) for path in expand_path(directory / pattern)]

    assert expand("") == ["a.csv", "b.txt", "sub/c.txt"]
    assert expand("**/*.txt") == ["b.txt", "sub/c.txt"]
    assert expand("README.md") == ["README.md"]
    assert expand("*.json") == ["*.json"]
