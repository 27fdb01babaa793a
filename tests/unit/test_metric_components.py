"""Entries of `catalog.metrics`: their rows, values, tables and verdicts."""

import json
import math
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest

import conceptlab
from conceptlab.components.reference import METRIC, find_component
from conceptlab.config.report import ReportConfig
from conceptlab.data.metric_rows import iter_metric_texts, read_metric_rows
from conceptlab.errors import InputError
from conceptlab.evaluation.metric_values import compute_values
from conceptlab.evaluation.model_under_test import ModelUnderTest
from conceptlab.pipeline.held_out import list_metric_files
from conceptlab.pipeline.paths import PROJECT_DIRECTORY
from conceptlab.report import metrics
from conceptlab.report.page import Report
from conceptlab.report.results import Plan, Results
from conceptlab.scoring.scorer import Scorer
from helpers.configs import load_preset
from helpers.model_fixtures import create_tiny_model

EXAMPLE = PROJECT_DIRECTORY / "examples" / "components" / "metric.py"
ROWS = pd.DataFrame(
    {
        "context": ["We saw a", "Then, the", "It is a", "It is a"],
        "good": ["car", "star", "cell", "cell"],
        "bad": ["of", "were", "NA", "NA"],
        "code": ["007", "1", "2", "2"],
        "label": [1, 0, 1, 1],
        "is_hard": [True, False, False, False],
        "story": ["A", "a", "", ""],
    }
)
WRITERS = {
    "rows.csv": lambda path: ROWS.to_csv(path, sep=";", encoding="utf-8-sig"),
    "rows.jsonl": lambda path: ROWS.to_json(path, orient="records", lines=True),
    "rows.parquet": lambda path: ROWS.set_axis([5, 3, 9, 1]).to_parquet(path),
    "rows.xlsx": lambda path: ROWS.to_excel(path, index=False, startrow=2),
}


def write_metric(directory, expression, docstring=""):
    path = directory / "idea.py"
    path.write_text(
        f"def score_rows(model, rows, *, scale: float = 1):\n"
        f"    {docstring!r}\n    return {expression}\n"
    )
    return f"{path}:score_rows"


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows_and_groups(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    rows, groups = read_metric_rows(path, "story")
    pd.testing.assert_frame_equal(rows.reset_index(drop=True), ROWS)
    assert groups == [0, 0, 1, 1]
    assert read_metric_rows(path, None)[1] == [0, 1, 2, 2]
    with pytest.raises(InputError, match="no column 'stories'"):
        read_metric_rows(path, "stories")


@pytest.mark.parametrize(("name", "header"), [("rows.txt", ""), ("rows.csv", "sentence\n")])
def test_commas_in_a_single_column_are_text(tmp_path, name, header):
    (tmp_path / name).write_text(f"{header}One, two.\nThree.\n")
    rows, _ = read_metric_rows(tmp_path / name, None)
    assert rows.to_dict("list") == {"sentence": ["One, two.", "Three."]}


def test_index_column_of_pandas_is_ignored(tmp_path):
    ROWS[["context"]].to_csv(path := tmp_path / "rows.csv")
    assert read_metric_rows(path, None)[0].to_dict("list") == {"context": [*ROWS.context]}


def test_held_out_texts_include_nested_and_joined_cells(tmp_path):
    (path := tmp_path / "rows.json").write_text('[{"a": "It is", "b": [{"c": "red."}], "n": 3}]')
    assert {*iter_metric_texts(path)} == {"It is", "red.", "It is red."}


def test_example_agrees_with_the_library_scorer(tmp_path, tokenizer, encoder):
    model = create_tiny_model()
    good, bad = (
        conceptlab.score(model, tokenizer, [*zip(ROWS.context, " " + side, strict=True)])
        for side in (ROWS.good, ROWS.bad)
    )
    margin = (good - bad).mean().item()
    component = find_component(METRIC, f"{shutil.copy(EXAMPLE, tmp_path)}:score_rows")
    tested = ModelUnderTest(Scorer(model), encoder)
    values = compute_values(component, {"margin": margin}, tested, ROWS)
    assert values == (good - bad > margin).tolist()
    assert {*values} == {0, 1}


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("None", "returned a NoneType"),
        ("rows.label.mean()", "returned a float"),
        ("{i: 1 for i in range(4)}", "returned a dict"),
        ("[1, 2]", "2 values for 4 rows"),
        ("[1, 2, float('nan'), 4]", r"nan for rows.iloc\[2\]"),
        ("rows.code", r"'007' for rows.iloc\[0\]"),
    ],
)
def test_invalid_values_are_rejected(tmp_path, expression, message):
    component = find_component(METRIC, write_metric(tmp_path, expression))
    with pytest.raises(InputError, match=f"idea.py:score_rows must return.*{message}"):
        compute_values(component, {}, None, ROWS)


def test_reordered_series_is_aligned_with_the_rows(tmp_path):
    component = find_component(METRIC, write_metric(tmp_path, "scale * rows.label.sort_values()"))
    assert compute_values(component, {"scale": 2}, None, ROWS[::-1]) == [2, 2, 0, 2]


def test_variants_and_sources_are_described_by_their_components(tmp_path):
    reference = write_metric(tmp_path, "[]", "My own.\n\nDetails.")
    catalog = {
        "variants": {"mine": {"objective": reference, "source": "own", "scale": 2}},
        "sources": {"own": {"kind": reference, "scale": 1, "url": "https://me:secret@host/a"}},
    }
    config = {"variants": ["ntp", "mine"], "catalog": catalog}
    plan = ReportConfig.from_study(load_preset(json.dumps(config)), ["ncp"]).plan
    assert plan.variant_descriptions["mine"] == "My own. Settings: scale=2."
    assert plan.source_descriptions["own"] == "My own. Settings: url=https://host/a."
    config["sweep"] = {"catalog.variants.mine.scale": [3, 4]}
    plan = ReportConfig.from_study(load_preset(json.dumps(config)), ["ncp"]).plan
    assert plan.variant_descriptions["mine"] == "My own. Settings: scale (swept)."


def test_format_2_plan_gains_descriptions():
    config = ReportConfig.from_study(load_preset("variants: [ntp, loss_dictionary]"), ["ncp"])
    stored = config.model_dump(mode="json")
    for name in ("variant_descriptions", "source_descriptions", "catalog_metrics"):
        del stored["plan"][name]
    stored["plan"]["source_kinds"] = {config.plan.ranked_sources[0]: ["wordnet", "synonyms"]}
    assert ReportConfig.model_validate(stored).plan == config.plan


def load_metric_study(entry, name="mine", listed="mine"):
    config = {
        "seeds": [0, 1, 2],
        "trained_domains": ["news", "combined"],
        "variants": ["ntp", "loss_context"],
        "verdict": {"metrics": [listed]},
        "catalog": {"metrics": {name: {"kind": "a.py:f", "higher_is_better": True} | entry}},
    }
    return load_preset(json.dumps(config))


def test_invalid_entries_are_rejected():
    with pytest.raises(InputError, match="Did you mean 'mine'"):
        load_metric_study({}, listed="mien")
    with pytest.raises(InputError, match="'concept_ranking' is reserved"):
        load_metric_study({}, "concept_ranking", "concept_ranking")
    with pytest.raises(InputError, match="`group_column` needs `file`"):
        load_metric_study({"group_column": "story"})


@pytest.mark.parametrize(("file", "is_higher"), [(None, True), ("rows.csv", False)])
def test_report_needs_only_the_frozen_plan(tmp_path, file, is_higher):
    reference = write_metric(tmp_path, "[]", "Counts <b>50% & more</b>.")
    entry = {"kind": reference, "higher_is_better": is_higher, "file": file, "scale": 3}
    study = load_metric_study(entry)
    assert list_metric_files(study) == ({"mine": file} if file else {})
    stored = ReportConfig.from_study(study, ["ncp"], with_settings=True).model_dump_json()
    (tmp_path / "idea.py").unlink()
    config = ReportConfig.model_validate_json(stored)
    generator, paths, frames = np.random.default_rng(0), [], []
    for domain, variant, seed in product(study.trained, study.variants, study.seeds):
        names = {"train_domain": domain, "variant": variant, "seed": seed, "metric": "mine"}
        values = generator.normal(0.5 * (variant != "ntp"), 0.01, 40)
        groups = [str(index // 2) for index in range(40)]
        test_set = "file" if file else domain
        frames.append(
            pd.DataFrame(names | {"test_set": test_set, "group": groups, "value": values})
        )
        paths.append(tmp_path / f"{len(paths)}.parquet")
        frames[-1].to_parquet(paths[-1])
    means = pd.concat(frames).groupby("variant").value.mean()

    def get_tables(report):
        return {table.name: table for table, _ in report.tables}

    report = Report(config, Results({"metric_scores": paths}))
    tables = get_tables(report)
    (verdict,) = tables["verdict"].frame.itertuples()
    assert verdict.verdict == ("better" if is_higher else "worse")
    assert verdict.change == pytest.approx(100 * (means.loss_context - means.ntp))
    assert tables["power"].frame.test_groups.item() == 20
    found = tables["mine"].frame.groupby("variant").value.mean()
    assert dict(found.dropna()) == pytest.approx(dict(means))
    assert "Counts &lt;b&gt;50% &amp; more&lt;/b&gt;. Settings: scale=3." in report.render_page()
    assert r"50\% \& more" in tables["mine"].render("tex", config.contexts["ncp"])
    partial_tables = get_tables(Report(config, Results({"metric_scores": paths[:-1]})))
    assert math.isnan(partial_tables["verdict"].frame.change.item())


def test_binary_values_get_an_exact_interval(tmp_path):
    study = load_metric_study({"kind": write_metric(tmp_path, "[]"), "file": "rows.csv"})
    plan = Plan.from_config(ReportConfig.from_study(study, ["ncp"]))
    names = {"train_domain": "base", "variant": "base", "seed": 0, "metric": "mine"}
    rows = pd.DataFrame(names | {"test_set": "file", "group": range(12), "value": 1.0})
    rows.to_parquet(path := tmp_path / "scores.parquet")
    *_, table = metrics.build_tables(plan, Results({"metric_scores": [path]}))
    assert table.frame["value:low"][0] == pytest.approx(0.025 ** (1 / 12))
