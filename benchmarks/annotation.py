"""Time `conceptlab.annotate` with WordNet beside `find_targets` and `concept_sets`."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import datasets
from tokenizers import Tokenizer

from benchmarks.harness import format_header, format_row, run_in_child
from conceptlab.integrations.annotate import annotate
from conceptlab.languages.prose import iter_sentences

WARM_UP_TEXT = "The cars stopped at the bridge."
# A process of its own, so that it can import another version of the package.
BASELINE_PROGRAM = f"""
import json, resource, sys, time, warnings
from conceptlab import concept_sets, find_targets
warnings.simplefilter("ignore")
sentences = json.load(sys.stdin)
concept_sets(find_targets([{WARM_UP_TEXT!r}]), "wordnet")
start, cpu_start = time.perf_counter(), time.process_time()
members = concept_sets(find_targets(sentences), "wordnet").members.tolist()
times = time.perf_counter() - start, time.process_time() - cpu_start
json.dump([members, *times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss], sys.stdout)
"""


def run_baseline(texts: list[str], checkout: Path) -> list[Any]:
    """Return the sets, the wall and CPU seconds, and the peak kB. Segmentation is not timed."""
    sentences = [sentence.text for text in texts for sentence in iter_sentences(text, "en")]
    process = subprocess.run(
        [sys.executable, "-c", BASELINE_PROGRAM],
        input=json.dumps(sentences),
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(checkout.absolute() / "src")},
        text=True,
        check=True,
    )
    return json.loads(process.stdout)


def run_annotate(directory: Path, process_count: int) -> list[Any]:
    """Return what `run_baseline` does."""
    dataset = datasets.load_from_disk(directory)
    start, cpu_start = time.perf_counter(), sum(os.times()[:4])
    result = annotate(dataset, "wordnet", num_proc=process_count, load_from_cache_file=False)
    times = time.perf_counter() - start, sum(os.times()[:4]) - cpu_start
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak = max(usage.ru_maxrss for usage in usages)
    rows = result[:]["concepts"]
    return [[concept["members"] for row in rows for concept in row], *times, peak]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.annotation", description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory of config/cpu.yaml")
    parser.add_argument(
        "--baseline",
        type=Path,
        default=Path(__file__).parents[1],
        help="the checkout whose `find_targets` and `concept_sets` are timed; by default this one",
    )
    parser.add_argument("--documents", type=int, default=80, help="in the smaller run")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="counts the tokens")
    args = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads would not survive a fork
    datasets.disable_progress_bars()
    lines = (args.data / "corpora" / "arxiv_extra.jsonl").read_text(encoding="utf-8").splitlines()
    small, large = args.documents, 10 * args.documents
    if not 0 < large <= len(lines):
        parser.error(f"--documents {small}; expected 1 to {len(lines) // 10}")
    texts = [json.loads(line)["text"] for line in lines[:large]]
    lengths = [*map(len, Tokenizer.from_pretrained(args.model).encode_batch(texts))]
    annotate(datasets.Dataset.from_dict({"text": [WARM_UP_TEXT]}))  # loads the tagger and WordNet

    def print_row(name: str, count: int, processes: int, measurement: list[Any]) -> None:
        _, seconds, cpu_seconds, peak = measurement
        rates = (f"{sum(lengths[:count]) / each:,.0f}" for each in (seconds, cpu_seconds))
        cells = name, f"{count:,}", processes, f"{seconds:.1f}", *rates, f"{peak / 1e6:.2f}"
        print(format_row(*cells), flush=True)

    names = "Calls", "Abstracts", "Processes", "Seconds", "Tokens/s", "Tokens per CPU second"
    print(format_header(*names, "GB a process"))
    baseline = run_baseline(texts, args.baseline)
    print_row("`find_targets`, `concept_sets`", large, 1, baseline)
    for count, processes in [(small, 1), (large, 1), (large, args.processes)]:
        with tempfile.TemporaryDirectory() as directory:
            datasets.Dataset.from_dict({"text": texts[:count]}).save_to_disk(directory)
            measurement = run_in_child(partial(run_annotate, Path(directory), processes))
        print_row("`annotate`", count, processes, measurement)
        # `annotate` omits the targets in inline code and tags.
        remaining = iter(baseline[0])
        assert all(members in remaining for members in measurement[0]), "The sets differ."
        assert count < large or len(measurement[0]) >= 0.99 * len(baseline[0]), "Sets are missing."


if __name__ == "__main__":
    main()
