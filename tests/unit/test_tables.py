import math
import re

import pandas as pd
import pytest

from conceptlab.config.report import ReportConfig
from conceptlab.config.training import Variant
from conceptlab.files import write_json
from conceptlab.report import downstream, page, perplexity
from conceptlab.report.inputs import compute_substitute_fraction
from conceptlab.report.results import Plan, Results
from conceptlab.report.table import Layout, Table, TableContext
from helpers.configs import load_preset
from helpers.model_fixtures import SHARED, needs_shared

VARIANTS = {"ntp": Variant(objective="ntp"), "loss": Variant(objective="concept_loss", source="s")}
PLAN = Plan(["a", "b", "combined"], ["combined"], ["task"], [0], variants=VARIANTS)
CONTEXT = TableContext(model="tiny", quantization="nf4")
MARKUP_TEXT = '=1+1 <script>alert("x")</script> | *a* $b_c$ \\input{x} 5% [y](z)'
CORRECTED = {
    ("combined", "news", "ntp"): 1.2971,
    ("arxiv", "news", "ntp"): 0.2031,
    ("news", "combined", "loss_dictionary"): 75.3585,
    ("news", "combined", "augment_context"): 1.0939,
    ("news", "combined", "augment_dictionary"): 2.0354,
    ("news", "combined", "ntp"): 0.3419,
}


@needs_shared
def test_the_papers_perplexities_give_its_74_right_ratios_and_6_corrected_ones():
    paper = pd.read_csv(SHARED / "paper/ncp_cross_domain.csv")
    own = {variant: "ntp_ppl" if variant == "ntp" else "ncp_ppl" for variant in paper.variant}
    ratios = perplexity.add_ratios(paper, own)
    indexed = ratios.set_index(perplexity.KEYS)
    wrong = (indexed.paper_ratio - indexed.printed_ratio).abs() > 2e-4
    assert (~wrong).sum() == 74
    assert indexed.paper_ratio[wrong].to_dict() == pytest.approx(CORRECTED, abs=1e-4)
    best = perplexity.select_most_robust(ratios, own).set_index(
        ["form", "train_domain", "eval_domain"]
    )
    assert best.best_variant["paper_ratio", "news", "arxiv"] == "ntp"
    assert (
        best.best_variant["paper_ratio", "youtube", "combined"] == "loss_context & loss_dictionary"
    )


def build_scores(directory, leave_out=None, seeds=(0,)):
    """A model's losses are its scale times the same pattern. `combined` takes sentence "x"."""
    sentences, members = [], []
    for scale, (trained, variant) in enumerate(PLAN.list_models(PLAN.domains), start=1):
        for domain in "ab":
            for seed in [0] if variant == "base" else seeds:
                if (trained, variant, domain) == leave_out:
                    continue
                names = {
                    "train_domain": trained,
                    "variant": variant,
                    "domain": domain,
                    "seed": seed,
                }
                unit = -scale * (1 + seed) * {"a": 0.1, "b": 0.3}[domain]
                for text, loss, tokens in (("x", 2, 1), ("y", 4, 5)):
                    row = {"sentence": text, "log_prob": loss * unit, "tokens": tokens}
                    sentences.append({**names, **row, "correct_tokens": 1})
                for start, loss in ((0, 1), (0, 2), (0, 6), (9, 5)):
                    row = {"sentence": "x", "start": start, "log_prob": loss * unit}
                    row |= {"member": "x", "tempered_log_prob": unit if variant == "ntp" else None}
                    members.append({**names, **row, "source": "s"})
    frames = {
        "sentences": sentences,
        "members": members,
        "combined": {"domain": ["a", "b"], "sentence": "x"},
        "corpora": {"domain": [*"aabb"], "sentence": [*"xyxy"], "document": [*"1212"]},
    }
    for kind, rows in frames.items():
        pd.DataFrame(rows).to_parquet(directory / kind)
    return Results({kind: [directory / kind] for kind in frames})


def test_perplexities_sum_first_and_weigh_every_target_alike(tmp_path):
    across = perplexity.build_tables(PLAN, build_scores(tmp_path))[1].frame.set_index(
        perplexity.KEYS
    )
    assert across.ntp_ppl["a", "base", "base"] == pytest.approx(math.exp(0.1 * 6 / 6))
    assert across.ncp_ppl_s["a", "base", "base"] == pytest.approx(math.exp(0.1 * (3 + 5) / 2))
    assert across.ntp_ppl["combined", "base", "base"] == pytest.approx(math.exp((0.2 + 0.6) / 2))
    assert across.target_ppl["a", "base", "base"] == pytest.approx(math.exp(0.1 * (1 + 5) / 2))
    assert across.tempered_s["a", "b", "loss"] == pytest.approx(math.exp(0.1 * 4))
    assert (across["ntp_ppl:low"] < across.ntp_ppl).all()
    assert (across["ntp_ppl:high"] > across.ntp_ppl).all()
    # b's models have the scales 4 and 5, and a's have 2 and 3.
    assert across.paper_ratio["a", "b", "ntp"] == pytest.approx(math.exp(0.1 * (4 - 2)))
    assert across.paper_ratio["a", "b", "loss"] == pytest.approx(math.exp(0.4 * (5 - 3)))
    assert across.ntp_ratio["a", "b", "loss"] == pytest.approx(math.exp(0.1 * (5 - 3)))


def test_a_missing_result_is_a_gap_wherever_it_counts(tmp_path):
    _, across, robustness = perplexity.build_tables(
        PLAN, build_scores(tmp_path, leave_out=("a", "loss", "b"))
    )
    gaps = across.frame[across.frame.ntp_ppl.isna()][perplexity.KEYS].to_numpy().tolist()
    assert gaps == [["b", "a", "loss"], ["combined", "a", "loss"]]
    assert list(robustness.frame.best_variant.isna()) == list(robustness.frame.train_domain == "a")


def test_seeds_are_averaged_only_when_all_are_there(tmp_path):
    plan = Plan(PLAN.domains, [], [], [0, 1], variants=VARIANTS)
    both = perplexity.compute_matrix(plan, build_scores(tmp_path, seeds=(0, 1))).set_index(
        perplexity.KEYS
    )
    assert both.ntp_ppl["a", "a", "ntp"] == pytest.approx(math.exp((0.2 + 0.4) / 2))
    one = perplexity.compute_matrix(plan, build_scores(tmp_path))
    assert list(one.ntp_ppl.notna()) == list(one.variant == "base")


def test_the_downstream_table_has_the_untuned_base_the_majority_and_gaps(tmp_path):
    for n, (domain, variant, tuned) in enumerate(
        [("base", "base", False), ("combined", "ntp", True)]
    ):
        names = {"task": "task", "train_domain": domain, "variant": variant, "tuned": tuned}
        measures = dict.fromkeys(downstream.MEASURES, n / 2)
        write_json(tmp_path / str(n), {**names, **measures, "n": 50, "majority_rate": 0.6})
    (table,) = downstream.build_tables(PLAN, Results({"metrics": [tmp_path / "0", tmp_path / "1"]}))
    assert [(row[1], row[3]) for row in table.format_cells()[:6]] == [
        ("test rows", "50"),
        ("majority class", "0.6000"),
        ("base, untuned", "0.0000"),
        ("base", "–"),
        ("ntp", "0.5000"),
        ("loss", "–"),
    ]


def test_augmentation_puts_less_weight_on_substitutes():
    sets = pd.DataFrame({"sentence": "x", "members": [["a", "b", "c"], ["d"], None]})
    assert compute_substitute_fraction(sets, Variant(objective="concept_loss")) == pytest.approx(
        (2 / 3 + 0) / 2
    )
    assert compute_substitute_fraction(sets, Variant(objective="augment")) == pytest.approx(
        (2 / 4 + 0) / 2
    )


def test_text_stays_text_in_every_form(tmp_path):
    Table("t", "Title", "", pd.DataFrame({"text": [MARKUP_TEXT], "n": [-1.5]})).write(
        tmp_path, CONTEXT
    )
    assert pd.read_csv(tmp_path / "t.csv").iloc[0].tolist() == [
        f"'{MARKUP_TEXT}",
        -1.5,
        "tiny",
        "nf4",
    ]
    markdown, latex = ((tmp_path / f"t.{suffix}").read_text() for suffix in ("md", "tex"))
    assert r"\<script\>" in markdown
    assert r"\| \*a\* \$b_c\$ \\input{x} 5% \[y\](z) | -1.5000 |" in markdown
    assert r"\$b\_c\$ \textbackslash{}input\{x\} 5\%" in latex.replace("\\\\", " ")
    assert "Quantization: nf4" in markdown
    assert "Quantization: nf4" in latex


def test_the_report_stands_alone_and_shows_text_as_text_even_without_results(tmp_path):
    row = {
        "domain": "a",
        "sentence": MARKUP_TEXT,
        "start": 0,
        "end": 1,
        "source": "llm",
        "split": "train",
    }
    pd.DataFrame([{**row, "members": ["=", MARKUP_TEXT]}]).to_parquet(tmp_path / "sets")
    study = load_preset().model_copy(update={"note": MARKUP_TEXT})
    config = ReportConfig.from_study(study, study.parts, with_settings=True)
    html = page.Report(config, Results({"sets": [tmp_path / "sets"]})).render_page()
    assert html.count("<script") == 1
    assert html.count("&lt;script&gt;") == 4
    assert not re.search(r"(src|href)=.(?!data:|#)", html)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("parts: [conem]", "On the held-out bitcoin_tweets, there is no result yet."),
        ("{parts: [ncp], variants: [ntp], tasks: []}", "There is no verdict"),
    ],
)
def test_a_report_without_comparisons_says_so(change, expected):
    study = load_preset(change)
    config = ReportConfig.from_study(study, study.parts, with_settings=True)
    assert expected in page.Report(config, Results({})).render_page()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 3, 2], {1}),
        ([3, 3, 2], {0, 1}),
        ([2, 2, 2], set()),
        ([1, 3, None], set()),
        ([1], set()),
    ],
)
def test_bold_needs_a_complete_group_with_a_difference(values, expected):
    frame = pd.DataFrame({"variant": "v", "value": values})
    (view,) = Table("t", "Title", "", frame, layout=Layout(frame, {"value": 1})).list_views()
    assert {row for row, _ in view.grid.bold_cells} == expected
    assert ("bold" in view.caption) == bool(expected)
