"""Verdicts and power, on simulated studies."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from conceptlab.report import verdict
from conceptlab.report.comparison import compare_variants
from conceptlab.report.results import Results
from conceptlab.report.sweep import SweepSummary
from conceptlab.statistics.comparisons import ComparisonFamily
from conceptlab.statistics.intervals import Estimate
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


@pytest.mark.parametrize("seed", range(3))
def test_p_values_equal_a_separate_bisection_of_each_comparison(seed):
    generator = np.random.default_rng(seed)
    estimates = [
        Estimate(mean, [(error, 60), (error * generator.random(), 4)], 61)
        for mean, error in zip(
            generator.normal(0, 0.2, 14), generator.uniform(0.01, 0.05, 14), strict=True
        )
    ]
    estimates += [None, estimates[0]]
    family = ComparisonFamily(estimates, [*"ab" * 8], [True, False] * 8)
    expected = []
    for index, estimate in enumerate(estimates):
        low, high = 1e-12, 1.0
        for _ in range(20):
            alpha = (low * high) ** 0.5
            is_claim = estimate and abs(estimate.mean) > family.compute_margins(alpha)[index]
            low, high = (low, alpha) if is_claim else (alpha, high)
        expected.append(high)
    assert len(set(expected)) > 6
    assert list(family.compute_p_values()) == pytest.approx(expected, rel=1e-4)


def test_the_p_values_of_many_comparisons_need_few_margins_each(monkeypatch):
    generator, counts = np.random.default_rng(0), []
    estimates = [Estimate(m, [(1, 200), (1, 4)], 201) for m in generator.normal(0, 20, 2000)]
    family = ComparisonFamily(estimates, ["a"] * 2000, [False] * 2000)
    compute = family._compute_step_margins

    def count_margins(indices, *arguments):
        counts.append(len(indices))
        return compute(indices, *arguments)

    monkeypatch.setattr(family, "_compute_step_margins", count_margins)
    assert 0.2 < (family.compute_p_values() < 0.05).mean() < 0.8
    assert sum(counts) < 100 * len(estimates)


def test_a_scored_test_set_without_pairs_is_too_little_data_and_not_a_missing_job():
    plan, results = build_plan(3, metrics=["concept_ranking"], ranked_sources=["s"]), Results({})
    assert {each.verdict for each in compare_variants(plan, {"": results})} == {None}
    results.provenance_records.append(
        {"rule": "score_concept_ranking", "wildcards": {"domain": "b"}}
    )
    table = verdict.build_tables(plan, results)[0]
    assert set(table.frame.verdict) == {"too little data"}
    assert "b/s has no two targets" in table.caption


def test_each_seeds_values_are_those_of_its_own_rows():
    results = simulate(3, effect=0.1)
    changes, _, seeds, _ = verdict.build_tables(build_plan(3), results)
    table = seeds.frame.set_index(["metric", "variant", "seed"]).sort_index()
    rows = results.frames["sentences"].query("seed == 2 and domain != train_domain")
    sums = rows.groupby(["variant", "domain"])[["log_prob", "tokens"]].sum()
    perplexities = np.exp((-sums.log_prob / sums.tokens).groupby("variant").mean())
    expected = [
        perplexities.loss,
        perplexities.ntp,
        100 * (perplexities.loss / perplexities.ntp - 1),
    ]
    assert list(table.loc["cross_domain_perplexity", "loss", 2])[:3] == pytest.approx(expected)
    assert table.loc[ACCURACY].change.mean() == pytest.approx(changes.frame.change[2])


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
    changes, tradeoffs, _, power = verdict.build_tables(plan, results)
    margin = (changes.frame["change:high"] - changes.frame.change)[1]
    assert margin < power.frame.detectable[1] < 2 * margin
    loss, augment = tradeoffs.frame.itertuples()
    assert loss.gains.startswith("Cross-domain perplexity: -2")
    assert loss.costs.startswith("Downstream accuracy: -")
    assert augment.no_large_effect.startswith("Cross-domain perplexity: no effect larger than ")
    assert "too little data to rule out 1.00 points" in augment.undecided
    assert list(power.frame.detectable < power.frame.effect_size) == [True, True, False, False]
    assert list(power.frame.needed == "already enough") == [True, True, False, False]
    assert list(power.frame.groups_needed <= power.frame.test_groups) == [True, True, False, False]


def test_validation_chooses_each_variants_point_and_the_baselines_within_a_model():
    generator = np.random.default_rng(0)
    values = {
        f"{m}{r}": {"model.name": m, "post_training.learning_rate": r} for m in "xy" for r in (1, 2)
    }
    points = {name: SimulatedResults(generator, 3, 0.3 * (name == "x2"), 0.001) for name in values}
    for name, results in points.items():  # the baseline is best at the first rate, on validation
        scores = results.frames["validation"]
        scores.loc[scores.variant == "ntp", "cross_domain_loss"] = float(name.endswith("2"))
    plan = replace(build_plan(3), points=values)
    chosen, *_, every_point = SweepSummary(plan, SimulatedSweep(points)).build_tables()
    assert set(chosen.frame.query("unit == '%'").baseline_point) == {"x1", "y1"}
    assert list(chosen.frame.point.str[0]) == list(chosen.frame.baseline_point.str[0])
    for table in (chosen, every_point):
        assert set(table.frame.query("verdict == 'better'").point) == {"x2"}
    assert len(every_point.frame) == 2 * 2 * 4
    assert "32 comparisons" in chosen.caption
