"""Time and memory of preparing a large task and corpus, beside merely loading it with pandas."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from wordfreq import top_n_list

from benchmarks.harness import format_header, format_row, measure, run_in_child
from conceptlab.config.data import Labelling, Sentences
from conceptlab.data.corpora import select_sentences
from conceptlab.data.documents import DocumentGroups, iter_documents
from conceptlab.data.spool import TextSpool
from conceptlab.data.tasks import prepare_task

BLOCK_ROWS = 100_000
LABELS = ["negative", "positive"]


def write_rows(path: Path, row_count: int, word_count: int) -> None:
    """Write random English words with Zipf's frequencies, and for a CSV file a label."""
    words, generator = np.array(top_n_list("en", 20_000), object), np.random.default_rng(0)
    words = words[[word.isalpha() for word in words]]
    weights = 1 / np.arange(1, len(words) + 1)
    endings = [f".,{label}\n" for label in LABELS] if path.suffix == ".csv" else [".\n"] * 2
    with path.open("w") as file:
        file.write("text,label\n" if path.suffix == ".csv" else "")
        for _ in range(row_count // BLOCK_ROWS):
            rows = generator.choice(words, (BLOCK_ROWS, word_count), p=weights / weights.sum())
            file.writelines(f"The {' '.join(row)}{endings[n % 2]}" for n, row in enumerate(rows))


def prepare_large_task(path: Path) -> None:
    task = Labelling(columns=["text"], label_column="label", labels=LABELS)
    prepare_task(task, {"train": [path]}, {"validation": 200, "test": 2000}, 0)


def prepare_large_corpus(path: Path) -> None:
    with TextSpool() as spool:
        select_sentences(
            DocumentGroups(iter_documents([path], "text", None), spool, 0), Sentences()
        )


def create_benchmark(function: Callable[[Path], object], path: Path) -> Callable[[], bool]:
    return lambda: function(path) is None


def main() -> None:
    print(format_header("Input", "Rows", "MB", "Seconds", "Peak GB", "pandas, s", "pandas, GB"))
    with tempfile.TemporaryDirectory() as directory:
        for name, prepare, size, word_count in (
            ("task.csv", prepare_large_task, 100_000, 50),
            ("corpus.txt", prepare_large_corpus, 1_000_000, 15),
        ):
            path = Path(directory, name)
            for row_count in (size, 10 * size):
                run_in_child(partial(write_rows, path, row_count, word_count))
                runs = [measure(partial(create_benchmark, f, path)) for f in (prepare, pd.read_csv)]
                cells = (
                    c for run in runs for c in (f"{run.seconds:.1f}", f"{run.peak_bytes / 1e9:.2f}")
                )
                megabytes = f"{path.stat().st_size / 1e6:,.0f}"
                print(format_row(name, f"{row_count:,}", megabytes, *cells), flush=True)


if __name__ == "__main__":
    main()
