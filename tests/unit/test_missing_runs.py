"""The report's list of missing runs, against the jobs that the workflow plans."""

from pathlib import Path

import pandas as pd

from conceptlab.cli.planning import plan_workflow
from conceptlab.config.report import ReportConfig
from conceptlab.files import write_json
from conceptlab.pipeline.job_log import FAILED
from conceptlab.report.finished import list_report_sources
from conceptlab.report.missing import STAGES, build_missing_table, list_missing_runs
from conceptlab.report.results import Plan, Results
from helpers.simulation import build_plan

STUDY = """
domains: [arxiv, news]
variants: [ntp, loss_dictionary]
seeds: [0, 1]
tasks: [spam, snli]
conem: {datasets: [finance_tweets], held_out: [bitcoin_tweets], recipes: [paper]}
catalog: {tasks: {snli: {files: {train: gone.csv}}}}
"""


def test_each_planned_job_is_listed_and_a_failure_reaches_its_dependents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("conceptlab.yaml").write_text(STUDY)
    with plan_workflow([]) as (_, planner):
        job = planner.plan_output(f"{planner.paths.root}/adapters/news/ntp/seed1/curve.parquet")
        log = Path(job.definition.log)
        log.parent.mkdir(parents=True)
        log.write_text(f"Started key={job.key} host=node pid=1\n{FAILED}\n")
        (sources,) = list_report_sources(planner)
        inputs = planner.plan_output(planner.paths.report).definition.inputs
    runs = list_missing_runs(Plan.from_config(sources.config), Results({}), sources.config.failures)

    stages = runs[runs.state != "not applicable"].stage.replace("untuned answers", "fine-tuning")
    expected = {stage: len(inputs[kind]) for kind, stage in STAGES.items() if inputs.get(kind)}
    assert stages.value_counts().to_dict() == expected
    is_blocked = runs.tested_on == "snli"
    is_dependent = runs.eval("train_domain == 'news' and variant == 'ntp' and missing_seeds == '1'")
    assert list(runs.state == "failed") == list(is_blocked | is_dependent)
    assert set(runs.reason[is_blocked]) == {"The task's data is missing or could not be read."}
    assert set(runs.reason[is_dependent & ~is_blocked]) == {
        "post_train failed. Its log is logs/post_train/news/ntp/seed1.log."
    }

    archived = sources.config.model_dump(mode="json")
    for _, entry in archived["datasets"]:
        del entry["is_held_out"], entry["labels"]
    assert ReportConfig.model_validate(archived).datasets == sources.config.datasets


def test_a_finished_job_without_rows_has_diverged_or_does_not_apply(tmp_path):
    paths = []
    for seed, error in enumerate(["loss=nan", "loss=nan", None]):
        (tmp_path / str(seed)).mkdir()
        paths.append(tmp_path / str(seed) / "sentences.parquet")
        pd.DataFrame().to_parquet(paths[-1])
        record = {
            "rule": "score_perplexity",
            "wildcards": {"domain": "b"},
            "settings": {"identity": {"train_domain": "a", "variant": "loss", "seed": seed}},
            "outputs": [paths[-1].name],
            "diverged": error,
        }
        write_json(paths[-1].with_name("provenance.json"), record, sync=False)
    table = build_missing_table(list_missing_runs(build_plan(3), Results({"sentences": paths}), []))
    rows = table.frame.to_numpy().tolist()
    assert rows[0] == ["a", "loss", "failed", "perplexity", "b", "0, 1", "It diverged: loss=nan"]
    assert rows[1][:6] == ["", "base", "pending", "perplexity", "a, b", "0"]
    assert rows[-1][:6] == ["a", "loss", "not applicable", "perplexity", "b", "2"]


def test_a_complete_study_has_no_missing_run(tmp_path):
    pd.DataFrame({"accuracy": [1]}).to_parquet(tmp_path / "probes")
    results = Results({"probes": [tmp_path / "probes"]})
    runs = list_missing_runs(build_plan(1, parts=["probes"]), results, [])
    assert build_missing_table(runs).frame.empty
