"""The manual's generated parts, figures and equations agree with the code."""

import re
from runpy import run_path

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

from conceptlab import __version__
from conceptlab.report.metrics import METRICS
from conceptlab.statistics.comparisons import ComparisonFamily
from conceptlab.statistics.intervals import split_mean
from conceptlab.statistics.power import PowerModel
from helpers.model_fixtures import ROOT

SEED_COUNT = 4
TEST_SETS = {"a": range(15), "b": range(10, 30)}  # five groups are in both


def test_api_reference_is_current():
    render_reference = run_path(ROOT / "tools/write_api_reference.py")["render_reference"]
    assert (ROOT / "docs/api.md").read_text() == render_reference(), "run `make format`"


def test_citation_has_the_package_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == __version__


def test_tutorial_runner_shares_one_shell_and_fills_outputs(tmp_path):
    tool = run_path(ROOT / "tools/run_tutorial.py")
    page = "```sh\nmkdir a\ncd a\n```\n\nText.\n\n```sh\npwd\n```\n\n```text\nstale\n```\n"
    outputs = tool["run_steps"](page, tmp_path)
    assert tool["insert_outputs"](page, outputs) == page.replace("stale", "~/a")


def test_tutorial_runner_stops_at_a_failed_command(tmp_path):
    run_steps = run_path(ROOT / "tools/run_tutorial.py")["run_steps"]
    with pytest.raises(SystemExit, match="Step 1 "):
        run_steps("```sh\nfalse | cat\ntrue\n```\n\n```sh\ntrue\n```\n", tmp_path)


def test_detectable_changes_match_the_power_model():
    page = (ROOT / "docs/sizes.md").read_text()
    rows = re.findall(r"^\| `(\w+)`, points \| (\d+) \| (.*) \|$", page, re.MULTILINE)
    assert len(rows) == 6
    for name, seed_count, cells in rows:
        metric = METRICS[name]
        model = PowerModel(*metric.assumed_deviations, 0.05, 2, 2, 0, metric.is_proportion)
        effects = [
            100 * model.compute_detectable_effect(group_count, int(seed_count))
            for group_count in (50, 250, 1000, 5000)
        ]
        assert [*map(float, cells.split("|"))] == pytest.approx(effects, abs=0.051)


def generate_rows(random, effect):
    index = [
        (seed, stratum, group, 1 + (group + repeat) % 3)
        for seed in range(SEED_COUNT)
        for stratum, groups in TEST_SETS.items()
        for group in groups
        for repeat in range(2)
    ]
    rows = pd.DataFrame(index, columns=["seed", "stratum", "group", "weight"])
    return rows.assign(value=rows.weight * random.normal(effect, 0.1, len(rows)))


def compute_side_terms(rows):
    """Return m_s and u_g of docs/procedure.md."""
    m, u = np.zeros(SEED_COUNT), np.zeros(rows.group.nunique())
    for (seed, stratum), part in rows.groupby(["seed", "stratum"]):
        mean, size = part.value.sum() / part.weight.sum(), len(TEST_SETS[stratum])
        m[seed] += mean / len(TEST_SETS)
        scale = (size / (size - 1)) ** 0.5 / rows.weight[rows.stratum == stratum].sum()
        for row in part.itertuples():
            u[row.group] += scale * (row.value - row.weight * mean) / len(TEST_SETS)
    return m, u


def test_documented_equations_give_the_verdicts_margins():
    random, alpha = np.random.default_rng(0), 0.05
    baseline, *variants = (generate_rows(random, effect) for effect in (0, 0.5, 0.12, 0, 0.3))
    metrics, is_proportion = np.array([*"xxxy"]), np.array([False, False, False, True])

    m_baseline, u_baseline = compute_side_terms(baseline)
    m, u = map(np.array, zip(*map(compute_side_terms, variants), strict=True))
    d = (m - m_baseline).mean(1)
    row_errors = np.linalg.norm(u - u_baseline, axis=1)
    seed_errors = stats.sem(m - m_baseline, axis=1)
    q = ((m - m_baseline) ** 2).mean(1)
    same_metric = metrics[:, None] == metrics
    weights = 0.2 / same_metric.sum(1) + 0.8 * q / (same_metric @ q)
    expected, undecided, step_count = np.zeros(4), np.ones(4, bool), 0
    while True:
        row_level, seed_level = alpha / undecided.sum(), alpha * weights / weights[undecided].sum()
        row_margins = stats.t.ppf(1 - row_level / 2, 14) * row_errors
        row_margins = np.maximum(row_margins, is_proportion * (1 - row_level ** (1 / 30)))
        seed_margins = stats.t.ppf(1 - seed_level / 2, SEED_COUNT - 1) * seed_errors
        expected[undecided] = np.hypot(row_margins, seed_margins)[undecided]
        step_count += 1
        if not (claims := undecided & (abs(d) > expected)).any():
            break
        undecided &= ~claims

    estimates = [split_mean(rows).subtract(split_mean(baseline)).estimate() for rows in variants]
    family = ComparisonFamily(estimates, metrics, is_proportion)
    assert step_count > 1
    assert [each.mean for each in estimates] == pytest.approx(d)
    assert family.compute_margins(alpha) == pytest.approx(expected)
