"""A sweep's points, the choice among them, and diverged jobs."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from conceptlab.config.report import ReportConfig
from conceptlab.config.sweep import expand_sweep, group_competing_points
from conceptlab.errors import DivergenceError, InputError
from conceptlab.evaluation.model_under_test import ModelUnderTest
from conceptlab.evaluation.perplexity import score_sentences
from conceptlab.execution.divergence import check_entry_divergence, run_with_divergence_check
from conceptlab.files import write_json
from conceptlab.metrics import sentence_similarity
from conceptlab.report.backends import describe_mixed_backends
from conceptlab.report.results import Results
from conceptlab.report.sweep import SweepSummary
from conceptlab.scoring.scorer import Scorer
from helpers.configs import load_preset
from helpers.model_fixtures import create_tiny_model
from helpers.simulation import SimulatedResults, SimulatedSweep, build_plan

PERPLEXITIES = ["in_domain_perplexity", "cross_domain_perplexity"]


def test_a_swept_mapping_keeps_its_siblings_and_its_points_compete():
    points = expand_sweep(
        load_preset(
            "post_training: {epochs: 7, lora: {alpha: 5}}\n"
            "sweep: {post_training: [{lora: {rank: 2}}, {lora: {rank: 4}, batch_size: 3}]}"
        )
    )
    settings = [point.study.post_training for point in points.values()]
    assert [(s.epochs, s.lora.alpha, s.lora.rank) for s in settings] == [(7, 5, 2), (7, 5, 4)]
    assert group_competing_points({name: p.values for name, p in points.items()}) == [[*points]]


def test_models_in_swept_mappings_are_named_and_do_not_compete():
    study = load_preset("sweep: {model: [{name: a/m}, {name: b/m}]}")
    config = ReportConfig.from_study(study, ["ncp"])
    assert config.contexts["ncp"].model == "a/m or b/m"
    assert len(group_competing_points(dict(config.points))) == 2


@pytest.mark.parametrize(
    ("settings", "sweep", "message"),
    [
        ("", "catalog.variants.loss_rerank.concept_weight: [0.5, 1]", "not use 'loss_rerank'"),
        ("", "catalog.variants: [{loss_rerank: {concept_weight: 0.5}}]", "not use 'loss_rerank'"),
        ("", "catalog.sources.rerank.keep: [1, 2]", "not use 'rerank'"),
        ("variants: [ntp, loss_dictionary]", "catalog.sources.llm.max_new_tokens: [9]", "'llm'"),
        ("domains: [news]", "catalog.corpora.arxiv.text_column: [a, b]", "not use 'arxiv'"),
        ("tasks: [snli]", "catalog.tasks.spam.label_column: [a, b]", "not use 'spam'"),
        ("tasks: []", "fine_tuning.steps: [1, 2]", "`tasks` is empty"),
        ("tasks: []", "task_rows.test: [10, 20]", "`tasks` is empty"),
        ("parts: [ncp]", "conem.model.name: [a, b]", "neither conem nor probes"),
        ("parts: [conem]", "post_training.epochs: [1, 2]", "does not list ncp"),
        ("variants: [ntp]", "sets.max_members: [2, 3]", "no listed variant"),
        (
            "quantization: none\npost_training: {full_weights: true}",
            "post_training.lora.rank: [1, 2]",
            "trains no adapter",
        ),
        ("", "post_training.lora: [{rank: 2}], post_training.lora.rank: [3]", "two of its keys"),
        ("", "post_training: [{keep: last}, {optimizer: adamw}]", "listed twice"),
    ],
)
def test_a_sweep_that_would_show_no_effect_is_refused(settings, sweep, message):
    with pytest.raises(InputError, match=message):
        expand_sweep(load_preset(f"{settings}\nsweep: {{{sweep}}}"))


def simulate_points(baseline_losses):
    """Return results by point. The baseline's losses on in-domain and cross-domain rows, test and
    validation alike, exceed the variants' by `baseline_losses`."""
    points = {}
    for name, (in_domain, cross_domain) in baseline_losses.items():
        results = points[name] = SimulatedResults(np.random.default_rng(0), 3, 0, 0.001, 0.01)
        rows, runs = results.frames["sentences"], results.frames["validation"]
        losses = np.where(rows.domain == rows.train_domain, in_domain, cross_domain)
        rows["log_prob"] -= rows.tokens * losses * (rows.variant == "ntp")
        runs["loss"] = in_domain * (runs.variant == "ntp")
        runs["cross_domain_loss"] = cross_domain * (runs.variant == "ntp")
        runs["concept_ranking"] = in_domain  # the least trained point ranks best
    return points


def summarize(points, metrics):
    values = {name: {"post_training.learning_rate": name} for name in points}
    summary = SweepSummary(build_plan(3, metrics=metrics, points=values), SimulatedSweep(points))
    return summary.build_tables()[0], summary.build_selection_table().frame


def test_the_baseline_takes_its_best_point_for_each_metric():
    points = simulate_points({"low": (0.5, 0.3), "middle": (0.2, -0.2), "high": (-0.2, 0.2)})
    table, selection = summarize(points, PERPLEXITIES)
    assert list(table.frame.baseline_point) == ["high", "high", "middle", "middle"]
    assert set(table.frame.point) == {"low"}
    assert set(table.frame.verdict) == {"worse"}
    chosen = selection.query("chosen == 'yes' and variant == 'ntp'")
    assert list(chosen.chosen_for) == PERPLEXITIES[::-1]


def test_the_baseline_takes_its_best_validation_accuracy_whatever_its_loss():
    points = simulate_points({"low": (0, 0), "high": (1, 1)})
    for name, results in points.items():
        runs = results.frames["answers"][["task", "train_domain", "variant", "seed"]]
        records = runs.drop_duplicates().assign(validation_accuracy=0.5 + 0.1 * (name == "high"))
        results.read_records = lambda kind, records=records: records
    assert set(summarize(points, ["downstream_accuracy"])[0].frame.baseline_point) == {"high"}


@pytest.mark.parametrize(("best_noise", "expected"), [(3, "better"), (0.1, "worse")])
def test_without_validation_rows_a_variant_must_beat_every_baseline_point(best_noise, expected):
    points = simulate_points({"low": (0, 0), "middle": (1, 1), "high": (0, 0)})
    runs = points["low"].frames["validation"].query("train_domain == 'a'")
    rows = runs[["train_domain", "variant", "seed"]].merge(
        pd.DataFrame({"row": range(300), "noise": np.random.default_rng(0).normal(0, 90, 300)}),
        "cross",
    )
    for name, results in points.items():
        scale = np.where(rows.variant != "ntp", 1, best_noise if name == "middle" else 9)
        results.frames["sentence_scores"] = rows.assign(
            gold="sts", score=rows.row, cosine=rows.row + scale * rows.noise
        )
    plan = build_plan(
        3,
        metrics=["sentence_similarity"],
        trained_domains=["a"],
        test_sets={"sentence_similarity": ["sts"]},
        points={name: {"post_training.learning_rate": name} for name in points},
    )
    for results in points.values():
        results.frames["validation"] = runs
    chosen = SweepSummary(plan, SimulatedSweep(points)).list_chosen_comparisons()
    assert {(each.baseline_point, each.verdict) for each in chosen} == {("middle", expected)}


def mark_diverged(results, variant, **identity):
    record = {"diverged": "NaN", "settings": {"identity": {"variant": variant, **identity}}}
    results.provenance_records.append(record)


@pytest.mark.parametrize("cause", ["job", "validation", "test"])
def test_a_diverged_point_loses_and_is_named(cause):
    points = simulate_points({"low": (0.2, 0.2), "high": (0.1, 0.1)})
    for point, variant in [("high", "ntp"), ("low", "loss")]:
        frames = points[point].frames
        if cause == "job":
            mark_diverged(points[point], variant)
            frames["validation"] = frames["validation"].query("variant != @variant")
        else:
            kind, column = (
                ("validation", "loss") if cause == "validation" else ("sentences", "log_prob")
            )
            frames[kind].loc[(frames[kind].variant == variant).idxmax(), column] = np.nan
    table, selection = summarize(points, PERPLEXITIES[:1])
    assert list(table.frame.point) == ["high", "low"]
    assert set(table.frame.baseline_point) == {"low"}
    assert set(table.frame.verdict) == {"better"}
    assert "These diverged, and lose: ntp at high, loss at low." in table.caption
    assert list(selection.query("diverged == 'yes'").chosen) == ["no", "no"]


def test_diverged_fine_tuning_does_not_cost_the_baseline_its_best_perplexity():
    points = simulate_points({"low": (0.2, 0.2), "high": (0.1, 0.1)})
    mark_diverged(points["high"], "ntp", task="a")
    table, _ = summarize(points, [PERPLEXITIES[0], "downstream_accuracy"])
    assert list(table.frame.baseline_point) == ["high", "high", "low", "low"]


def test_a_variant_that_diverges_everywhere_has_that_verdict():
    points = simulate_points({"low": (0.2, 0.2), "high": (0.1, 0.1)})
    for results in points.values():
        mark_diverged(results, "loss")
    assert list(summarize(points, PERPLEXITIES[:1])[0].frame.verdict) == ["diverged", "better"]


@pytest.mark.parametrize("scores_states", [False, True])
def test_scores_that_are_not_finite_end_a_plain_job_and_are_a_sweeps_result(
    tmp_path, encoder, scores_states
):
    model = create_tiny_model()
    model.model.norm.weight.data[0] = np.nan
    pairs = pd.DataFrame({"a": ["A car."], "b": "A bus.", "score": 1, "gold": "", "row": 0})

    def run():
        if scores_states:
            sentence_similarity.score_rows(ModelUnderTest(Scorer(model), encoder), pairs)
        else:
            score_sentences(Scorer(model), encoder, ["A car."], {})

    request = SimpleNamespace(
        study_directory="s",
        point_directory="s",
        settings={"identity": {"variant": "ntp"}},
        outputs={"rows": ["s/rows.parquet"], "metrics": ["s/metrics.json"]},
    )
    job = SimpleNamespace(request=request, notes={}, finalizers=[], output_directory=tmp_path)
    with pytest.raises(DivergenceError, match="non-finite"):
        run_with_divergence_check(job, run, [])
    request.point_directory = "s/sweep/a"
    run_with_divergence_check(job, run, [])
    assert "non-finite" in job.notes["diverged"]
    results = Results({"rows": [tmp_path / "rows.parquet"], "metrics": [tmp_path / "metrics.json"]})
    assert results.read_rows("rows", ["variant"]).empty
    assert results.read_records("metrics").empty


def test_only_a_sweep_restores_a_diverged_entry():
    entry = SimpleNamespace(provenance=SimpleNamespace(diverged="The loss is not finite."))
    check_entry_divergence(SimpleNamespace(study_directory="s", point_directory="s/sweep/a"), entry)
    with pytest.raises(DivergenceError, match="The loss is not finite"):
        check_entry_divergence(SimpleNamespace(study_directory="s", point_directory="s"), entry)


@pytest.mark.parametrize(
    ("backends", "expected"),
    [
        (["tree", "tree, uncompiled: no compiler", "tree; offloaded"], []),
        (
            ["compiled", "compiled", "tree, uncompiled: no compiler"],
            [
                'post_train ran on "compiled" in 2 job(s) and on '
                '"tree, uncompiled: no compiler" in 1 job(s)'
            ],
        ),
    ],
)
def test_backends_are_compared_by_name_within_a_rule(tmp_path, backends, expected):
    paths = []
    for index, (rule, backend) in enumerate(
        [*(("post_train", b) for b in backends), ("score", "padded")]
    ):
        record = {"key": index, "rule": rule, "backend": backend, "outputs": ["rows.parquet"]}
        paths.append(tmp_path / str(index) / "rows.parquet")
        write_json(
            paths[-1].with_suffix(".provenance.json"),
            record | {"settings": {"identity": {"variant": "ntp"}}},
        )
    assert describe_mixed_backends(build_plan(3), Results({"rows": paths})) == expected
