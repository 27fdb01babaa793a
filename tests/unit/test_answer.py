"""The study's answer in one sentence."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from conceptlab.config.report import TableContext
from conceptlab.report import verdict
from conceptlab.report.answer import describe_answer, read_answer
from conceptlab.report.comparison import RUNS_DIFFER, UNCLEAR
from helpers.simulation import SimulatedResults, build_plan

METRIC_UNITS = {"concept_ranking": "points", "cross_domain_perplexity": "%"}
NO_CHANGE, NO_RESULT = (UNCLEAR, 0.1), (None, np.nan)


def describe_verdicts(variants, seeds=3, undecided="a metric", **columns):
    """`variants` has a verdict and a change for each of `METRIC_UNITS`."""
    rows = [
        (metric, name, word, change, change - 1, change + 1, unit, 1 - abs(change) / 10)
        for index, (metric, unit) in enumerate(METRIC_UNITS.items())
        for name, results in variants.items()
        for word, change in [results[index]]
    ]
    return describe_answer(
        {
            "verdict": pd.DataFrame(rows, columns=verdict.COLUMNS).assign(**columns),
            "tradeoffs": pd.DataFrame({"undecided": [undecided]}),
            "power": pd.DataFrame({"seeds": [seeds]}),
        }
    )


@pytest.mark.parametrize(
    ("variants", "options", "expected"),
    [
        (
            {"a": [NO_CHANGE, NO_CHANGE], "b": [("better", 3), ("worse", 2)]},
            {},
            "b helps, at a cost: it beats next-token training in concept ranking (+3.00 points), "
            "but is worse in cross-domain perplexity (+2.00%).",
        ),
        (
            {"a": [("better", 9), ("worse", 2)], "b": [("better", 3), NO_RESULT]},
            {"point": "p1"},
            "b at p1 helps: it beats next-token training in concept ranking (+3.00 points), and no "
            "cost was detected; a at p1 also has a gain; 1 of 4 comparisons has no verdict "
            "(missing runs).",
        ),
        (
            {"a": [NO_CHANGE, ("worse", 2)], "b": [NO_CHANGE, ("worse", 4)]},
            {},
            "No variant is shown to help: b is worse than next-token training in cross-domain "
            "perplexity (+4.00%); a also has a cost.",
        ),
        (
            {"a": [(RUNS_DIFFER, 3), NO_CHANGE]},
            {"seeds": 1},
            "One run cannot show that a method helps, but that of a differs from next-token "
            "training in concept ranking (+3.00 points).",
        ),
        (
            {"a": [NO_CHANGE, (UNCLEAR, -0.5)]},
            {"seeds": 1},
            "One seed cannot show that a method helps: the clearest change from next-token "
            "training, that of a in cross-domain perplexity (-0.50%), has an interval from -1.50 "
            "to +0.50.",
        ),
        ({"a": [NO_CHANGE, NO_CHANGE]}, {}, "No effect is shown: the clearest change"),
        ({"a": [NO_CHANGE, NO_CHANGE]}, {"undecided": None}, "No variant helps or hurts"),
        (
            {"a": [("too little data", 1), ("diverged", np.nan)]},
            {},
            "The study gives no answer; 2 of 2 comparisons have no verdict (too little data and "
            "diverged).",
        ),
        ({"a": [NO_RESULT, NO_RESULT]}, {}, "There is no answer yet"),
        ({}, {}, "There is no verdict"),
    ],
)
def test_answer_states_only_what_the_verdicts_show(variants, options, expected):
    assert describe_verdicts(variants, **options).startswith(expected)


@pytest.mark.parametrize("seeds", [1, 3])
def test_csv_files_give_the_answer_of_their_tables(tmp_path, seeds):
    assert read_answer(tmp_path) is None
    results = SimulatedResults(np.random.default_rng(0), seeds, 0.3, 0.001)
    tables = verdict.build_tables(build_plan(seeds), results)
    for table in tables:
        table.write(tmp_path, TableContext(model="tiny", quantization="none"))
    answer = read_answer(tmp_path)
    assert answer == describe_answer({table.name: table.frame for table in tables})
    assert answer.startswith("loss helps: " if seeds > 1 else "One run cannot")


def test_answer_imports_no_torch():
    code = "import sys, conceptlab.report.answer; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
