"""Verdicts and power, on simulated studies."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from conceptlab.report import verdict
from conceptlab.report.sweep import SweepSummary
from conceptlab.statistics.comparisons import ComparisonFamily
from conceptlab.statistics.intervals import Estimate
from conceptlab.statistics.power import PowerModel
from helpers.simulation import (
    GROUPS,
    SimulatedResults,
    SimulatedSweep,
    build_plan,
    compare_simulated,
)

ACCURACY = ("downstream_accuracy", "loss")


def simulate(seeds, **options):
    return SimulatedResults(np.random.default_rng(0), seeds, **options)


def test_the_sizes_that_an_effect_needs_detect_it():
    model = PowerModel(0.2, 0.003, 0.05, 3, 4)
    groups, seeds = model.find_sizes(0.01)
    assert model.compute_detectable_effect(groups, seeds) <= 0.01
    assert model.compute_detectable_effect(int(0.9 * groups), seeds) > 0.01
    assert model.find_sizes(1e-5) is None


def test_p_values_agree_with_the_margins_and_with_the_t_test():
    generator = np.random.default_rng(0)
    means, errors = generator.normal(0, 8, 12), generator.uniform(0.3, 1, 12)
    estimates = [Estimate(m, [(e, 99), (e, 2)], 100) for m, e in zip(means, errors, strict=True)]
    family = ComparisonFamily(estimates, [*"aaaabbbbcccc"], [False] * 12)
    for alpha in (0.01, 0.05, 0.3):
        assert list(family.compute_p_values() < alpha) == list(
            abs(means) > family.compute_margins(alpha)
        )
    alone = ComparisonFamily([Estimate(2.5, [(1, 24)], 25)], ["a"], [False])
    assert alone.compute_p_values() == pytest.approx([2 * stats.t.sf(2.5, 24)])


@pytest.mark.parametrize(
    ("seeds", "expected"), [(1, "the two runs differ"), (3, "better"), (5, "better")]
)
def test_a_planted_effect_is_found_but_one_seed_says_nothing_of_a_method(seeds, expected):
    table = compare_simulated(simulate(seeds, effect=0.3, seed_noise=0.01), seeds)
    assert list(table.verdict) == [expected, "not distinguishable"] * 2
    found = table.loc["cross_domain_perplexity", "loss"]
    assert found["change:low"] < 100 * np.expm1(-0.3) < found["change:high"]
    assert list(table.p < 0.05) == [True, False] * 2


def test_harm_is_called_worse_and_a_missing_run_gives_no_verdict():
    results = simulate(3, effect=-0.4, seed_noise=0.01)
    results.frames["answers"] = results.frames["answers"].query(
        "not (variant == 'loss' and seed == 2 and task == 'a')"
    )
    verdicts = compare_simulated(results, 3).verdict
    assert verdicts["cross_domain_perplexity", "loss"] == "worse"
    assert pd.isna(verdicts[ACCURACY])


def test_equal_answers_do_not_prove_that_there_is_no_difference():
    results = simulate(1, group_noise=0)
    results.frames["answers"]["prediction"] = results.frames["answers"].sentence % 3
    row = compare_simulated(results, 1).loc[ACCURACY]
    assert (row.verdict, row.change, row.p) == ("not distinguishable", 0, 1)
    assert row["change:low"] == -row["change:high"]
    assert stats.binom.pmf(0, 2 * GROUPS, row["change:high"] / 100) > 0.05 / 4 - 1e-9


@pytest.mark.parametrize("group_count", [1, 2, 9])
def test_a_few_test_groups_give_no_verdict(group_count):
    results = simulate(3, effect=0.4)
    results.frames["answers"] = results.frames["answers"].query(f"group % {GROUPS} < {group_count}")
    row = compare_simulated(results, 3).loc[ACCURACY]
    assert row.verdict == "too little data"
    assert row[["change:low", "p"]].isna().all()


@pytest.mark.parametrize(
    ("baseline", "variant", "expected"),
    [
        (None, None, "uninformative answers"),
        (None, 0, "uninformative answers"),
        (1, 1, "uninformative answers"),
        ("label", None, "worse"),
    ],
)
def test_models_that_answer_nothing_or_one_label_get_no_ordinary_verdict(
    baseline, variant, expected
):
    results = simulate(3)
    answers = results.frames["answers"]
    other = answers.label if baseline == "label" else baseline
    answers["prediction"] = np.where(answers.variant == "ntp", other, variant)
    assert compare_simulated(results, 3).verdict[ACCURACY] == expected


def test_the_trade_is_stated_and_no_effect_is_told_from_too_little_data():
    results = simulate(5, effect=0.3, seed_noise=0.001, group_noise=0.01)
    results.frames["answers"]["prediction"] ^= results.frames["answers"].variant == "loss"
    plan = build_plan(5, effect_sizes={"cross_domain_perplexity": 4})
    changes, tradeoffs, power = verdict.build_tables(plan, results)
    margin = (changes.frame["change:high"] - changes.frame.change)[1]
    assert margin < power.frame.detectable[1] < 2 * margin
    loss, augment = tradeoffs.frame.itertuples()
    assert loss.gains.startswith("Cross-domain perplexity: -2")
    assert loss.costs.startswith("Downstream accuracy: -")
    assert augment.no_large_effect.startswith("Cross-domain perplexity: no effect larger than ")
    assert "too little data to rule out 1.00 points" in augment.undecided
    assert list(power.frame.detectable < power.frame.effect_size) == [True, True, False, False]
    assert list(power.frame.groups_needed > power.frame.test_groups) == [False, False, True, True]


def test_validation_chooses_each_variants_point_and_the_baselines_within_a_model():
    generator = np.random.default_rng(0)
    values = {
        f"{m}{r}": {"model.name": m, "post_training.learning_rate": r} for m in "xy" for r in (1, 2)
    }
    points = {name: SimulatedResults(generator, 3, 0.3 * (name == "x2"), 0.001) for name in values}
    for name, results in points.items():  # the baseline is best at the first rate, on validation
        scores = results.frames["validation"]
        scores.loc[scores.variant == "ntp", "concept_ranking"] = float(name.endswith("1"))
    plan = replace(build_plan(3), points=values)
    chosen, *_, every_point = SweepSummary(plan, SimulatedSweep(points)).build_tables()
    assert set(chosen.frame.baseline_point) == {"x1", "y1"}
    assert list(chosen.frame.point.str[0]) == list(chosen.frame.baseline_point.str[0])
    for table in (chosen, every_point):
        assert set(table.frame.query("verdict == 'better'").point) == {"x2"}
    assert len(every_point.frame) == 2 * 2 * 4
    assert "32 comparisons" in chosen.caption
