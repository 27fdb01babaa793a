"""Reports in a browser, and their tables and figures in a two-column paper."""

import base64
import io
import re
import shutil
import subprocess
from contextlib import contextmanager

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from conceptlab.config.report import JobOutcome, TableContext
from conceptlab.report import browser as concept_browser
from conceptlab.report import glossary
from conceptlab.report.answer import read_answer
from conceptlab.report.latex import escape_latex
from conceptlab.report.page import Report
from conceptlab.report.partial import ReportSources, write_partial_report
from conceptlab.report.results import Results
from conceptlab.report.table import Table
from conceptlab.report.training_code import render_training_code
from helpers.full_report import Simulation, build_config, build_full_report

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 720}
A4_TEXT_AREA = {"width": round(180 / 25.4 * 96), "height": 1000}
TIMEOUT_MILLISECONDS = 60_000
CONTEXT = TableContext(model="tiny", quantization="none")
SMALL_STUDY = """
domains: [arxiv, news]
variants: [ntp, loss_context]
tasks: [spam]
conem:
  datasets: [finance_tweets]
  held_out: [bitcoin_tweets]
  recipes: [paper]
  baselines: [tfidf]
"""
MARKUP_MEMBERS = ["<b>x</b>", "</script><!--", '"quoted"', "it's", "&lt;"]
OPEN_ALL = "document.querySelectorAll('details').forEach(each => each.open = true)"
LIST_BROKEN_WORDS = r"""selector => [...document.querySelectorAll(selector)].flatMap(element => {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), broken = [];
  while (walker.nextNode()) {
    for (const match of walker.currentNode.data.matchAll(/[\w.,]+/g)) {
      const range = new Range();
      range.setStart(walker.currentNode, match.index);
      range.setEnd(walker.currentNode, match.index + match[0].length);
      if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) broken.push(match[0]);
    }
  }
  return broken;
})"""
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    report = build_full_report(tmp_path_factory.mktemp("results"))
    report.path = tmp_path_factory.mktemp("report") / "report.html"
    report.path.write_text(report.render_page())
    return report


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def open_page(browser, path, viewport=LAPTOP):
    with browser.new_context(viewport=viewport) as context:
        context.set_default_timeout(TIMEOUT_MILLISECONDS)
        page, errors = context.new_page(), []
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda error: errors.append(error))
        page.goto(path.as_uri())
        yield page
        assert not errors


@pytest.fixture(params=[LAPTOP, PHONE], ids=["laptop", "phone"])
def page(browser, report, request):
    with open_page(browser, report.path, request.param) as page:
        yield page


@pytest.fixture(scope="module")
def unfolded_page(browser, report):
    """The full report with every section open, for tests that only read it."""
    with open_page(browser, report.path) as page:
        page.evaluate(OPEN_ALL)
        yield page


@pytest.fixture(scope="module")
def small_results(tmp_path_factory):
    """The config and the files of a study with one seed, whose members look like markup."""
    config = build_config(SMALL_STUDY)
    simulation = Simulation(tmp_path_factory.mktemp("small"), config, 30, MARKUP_MEMBERS)
    files = simulation.write_results(with_conem_answers=True)
    return config, {kind: paths for kind, paths in files.items() if "curves" not in kind}


@pytest.fixture(scope="module")
def small_page(browser, small_results, tmp_path_factory):
    """The report of `small_results`, whose concept browser has a sample of the sets."""
    config, files = small_results
    path = tmp_path_factory.mktemp("small_report") / "report.html"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(concept_browser, "MAX_BYTES", 40_000)
        path.write_text(Report(config, Results(files)).render_page())
    with open_page(browser, path) as page:
        yield page


def get_finding(page, section):
    return page.locator(f"h2#{section} + p").inner_text()


def read_rows(locator):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return locator.locator("tbody tr").evaluate_all(script)


def read_missing_runs(page):
    return read_rows(page.get_by_role("region", name="Runs without a result"))


def unwrap_latex(latex):
    """Return the rows of `latex` without its line breaks inside cells and without spaces."""
    markup = r"\\begin\{tabular\}\[[tb]\]\{@\{\}[lr]@\{\}\}|\\end\{tabular\}|\\\\| "
    rows = (re.sub(markup, "", line) for line in latex.splitlines() if " & " in line)
    return [re.split(r"(?<!\\)&", row) for row in rows]


def compile_article(directory, body, preamble=""):
    (directory / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
        rf"{preamble}\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    process = subprocess.run(
        command, cwd=directory, capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout[-2000:]
    log = (directory / "paper.log").read_text(errors="replace")
    assert not re.findall(r"(?:Overfull|Float too large|Missing character).*\n.*", log)


@needs_latex
@pytest.mark.parametrize("preamble", ["", r"\setlength\textwidth{16cm}\setlength\columnsep{6mm}"])
def test_every_table_and_figure_compiles_in_two_columns(report, tmp_path, preamble):
    parts = []
    for table, context in report.tables:
        table.write(tmp_path, context)
        parts.append(rf"Text. \input{{{table.name}.tex}}\clearpage")
        parts += [rf"Text. {v.render_latex(context)}\clearpage" for v in table.list_views()[:-1]]
    for figure in report.figures:
        figure.write(tmp_path)
        graphic = rf"\includegraphics[width=\linewidth]{{{figure.name}.pdf}}"
        parts.append(rf"Text. \begin{{figure}}{graphic}\caption{{A}}\end{{figure}}")
    compile_article(tmp_path, "\n".join(parts), preamble)


@needs_latex
def test_wide_and_unusual_text_compiles(tmp_path):
    texts = ["".join(map(chr, range(start, start + 64))) for start in range(0, 0x500, 64)]
    frame = pd.DataFrame({f"W{'m' * n}": [*texts, "W" * 999, "[x] *"] for n in range(0, 40, 10)})
    table = Table("wide", "Wide", f"{'a/' * 90} {'W' * 200} {texts[2]}", frame.assign(n=1e300), 3)
    table.write(tmp_path, CONTEXT)
    compile_article(tmp_path, r"\input{wide.tex}")


@needs_latex
def test_latex_keeps_every_row_and_every_character_of_a_cell(tmp_path):
    texts = [" ".join(["alpha"] * 600), *(f"row{index}" for index in range(2800))]
    Table("long", "Long", "", pd.DataFrame({"text": texts, "n": 1})).write(tmp_path, CONTEXT)
    latex = (tmp_path / "long.tex").read_text()
    assert latex.count("alpha") == 600
    assert re.findall(r"row\d+", latex) == texts[1:]
    compile_article(tmp_path, r"\input{long.tex}")


def test_the_papers_layouts_have_its_figures_and_bold_the_best(report):
    latex = {table.name: table.render("tex", context) for table, context in report.tables}
    assert re.search(r"arxiv & loss\\_context & paper & 0\.891 & 0\.850", latex["downstream"])
    assert "1,281.9" in latex["cross_domain"]
    assert "not comparable" in latex["cross_domain"]
    assert len(re.findall(r"^\w+ & \w+ & ", latex["robustness"], re.MULTILINE)) == 9
    table = next(table for table, _ in report.tables if table.name == "perplexity")
    best = table.frame.groupby("domain").ntp_ppl.min()
    assert all(rf"\textbf{{{value:.2f}}}" in latex["perplexity"] for value in best)


def test_downstream_bold_marks_the_best_fine_tuned_model_of_each_complete_task(report):
    table, context = next(pair for pair in report.tables if pair[0].name == "downstream")
    rows = table.frame.query("measure == 'accuracy'")
    rows = rows[~rows.variant.isin(["majority class", "base, untuned"])]
    tasks = [task for task in report.config.plan.tasks if task != "spam"]
    expected = [
        (row.domain, escape_latex(row.variant), "ours", rf"\textbf{{{row[task]:.3f}}}")
        for task in tasks
        for _, row in rows[rows[task] == rows[task].max()].iterrows()
    ]
    latex_rows = unwrap_latex(table.render("tex", context))
    bold = [(*row[:3], cell) for row in latex_rows for cell in row if "textbf" in cell]
    assert sorted(bold) == sorted(expected)


def test_every_column_is_defined(report):
    own_names = {*report.config.plan.tasks, *dict(report.config.datasets)}
    for table, _ in report.tables:
        undefined = {name for name in table.get_headers() if not glossary.describe_column(name)[1]}
        assert {name for name in undefined if not name.startswith("layer_")} <= own_names


def test_the_file_is_under_ten_megabytes(report):
    assert report.path.stat().st_size < 10**7


def test_the_first_screen_has_the_answer_and_findings_and_nothing_overflows(page):
    answer = page.locator("#conclusion")
    expect(answer).to_be_in_viewport(ratio=1)
    expect(answer).to_have_text(
        re.compile(
            r"^loss_context helps, at a cost: .* concept ranking \(\+[23]\.\d\d points\), but is "
            r"worse in cross-domain perplexity \(\+[23]\.\d\d%\); 1 of 12 comparisons has no "
        )
    )
    expect(page.locator("#summary tbody th")).to_contain_text(
        ["loss_context", "loss_dictionary", "augment_context", "augment_dictionary"]
    )
    for kind in ("gains", "costs"):
        expect(page.locator(f"#summary .{kind}").first).to_be_in_viewport(ratio=1)
    expect(page.locator("#sizes")).to_contain_text("3 seeds")
    for text in ("better", "worse", "no result yet", "no effect larger than"):
        expect(page.locator("#summary td", has_text=text).first).to_be_visible()
    if page.viewport_size == LAPTOP:
        expect(page.locator("#summary")).to_be_in_viewport(ratio=1)
    page.evaluate(OPEN_ALL)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    # A figure's smallest text has 7 points at its natural size.
    scales = page.locator("img").evaluate_all("all => all.map(i => i.width / i.naturalWidth)")
    assert min(scales) * 7 * 96 / 72 >= 9
    assert page.evaluate(LIST_BROKEN_WORDS, "th") == []


def test_navigation_stays_on_screen_and_leads_to_the_missing_run(page):
    page.get_by_role("navigation").get_by_text("Probes").click()
    expect(page.locator("#probing")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("navigation")).to_be_in_viewport()
    targets = page.locator("nav a").evaluate_all("links => links.map(link => link.hash.slice(1))")
    assert targets == page.locator("h2").evaluate_all("all => all.map(heading => heading.id)")

    page.locator("#summary").get_by_role("link", name="no result yet").click()
    expect(page.locator("#missing")).to_be_in_viewport(ratio=1)
    assert get_finding(page, "missing") == "Runs without a result: 1 pending, 2 not applicable."
    assert [row[:5] for row in read_missing_runs(page)] == [
        ["news / augment_dictionary", "pending", "fine-tuning", "spam", "2"],
        ["separate_paper", "not applicable", "CONEM classification", "bitcoin_tweets", ""],
        ["separate_best", "not applicable", "CONEM classification", "bitcoin_tweets", ""],
    ]


def test_each_latex_link_has_the_cells_and_the_bold_of_the_table_above_it(unfolded_page):
    views = unfolded_page.locator("[download$='.tex']").evaluate_all(
        """links => links.map(link => {
          const region = link.parentElement.previousElementSibling;
          const list = selector => [...region.querySelectorAll(selector)].map(e => e.textContent);
          const caption = region.previousElementSibling.textContent;
          return [link.download, link.href, caption, list("td"), list("td b")];
        })"""
    )
    names = {name for name, *_ in views}
    for name in ("robustness", "downstream", "perplexity", "cross_domain", "conem"):
        assert {f"{name}.tex", f"{name}_full.tex"} <= names
    for name, uri, caption, cells, bold in views:
        latex = base64.b64decode(uri.partition(",")[2]).decode()
        latex_cells = {cell for row in unwrap_latex(latex) for cell in row}
        plain = {re.sub(r"^\\textbf\{(.*)\}$", r"\1", cell) for cell in latex_cells}
        # The simulated tokens have characters that LaTeX transliterates.
        if name not in ("next_words.tex", "conem_words.tex"):
            assert {escape_latex(cell).replace(" ", "") for cell in cells} <= plain, name
        assert latex.count(r"\textbf") == len(bold), name
        assert ("bold" in caption) == bool(bold), name
    assert any(len(cell) > 150 for view in views if view[0] == "tradeoffs.tex" for cell in view[3])


def test_trained_on_comes_first_in_every_table(unfolded_page, report):
    headers = unfolded_page.locator("thead").evaluate_all(
        "all => all.map(head => head.textContent.trim())"
    )
    with_domain = [text for text in headers if "Trained on" in text]
    assert len(with_domain) >= 8
    assert all(text.startswith("Trained on") for text in with_domain)
    expect(unfolded_page.locator("#downstream th").first).to_have_text(
        "Trained on / Variant / Measure"
    )
    csv = {table.name: table.render("csv", context) for table, context in report.tables}
    assert csv["downstream"].startswith("measure,variant,domain,")
    assert csv["cross_domain"].startswith("eval_domain,train_domain,variant,")


def test_each_section_opens_with_its_finding_and_defines_its_terms(unfolded_page, report):
    frames = {table.name: table.frame for table, _ in report.tables}
    scores = frames["conem"].set_index("method").filter(regex="^bitcoin_tweets[^:]*$").iloc[:, 0]
    layers = frames["probes"].set_index("concept").T
    expected = {
        "concept-metrics": ["In concept ranking, against ntp: loss_context (+", ") is better"],
        "post-training": ["In cross-domain perplexity", "are worse"],
        "tasks": ["for augment_dictionary, there is no result yet"],
        "concepts": ["targets that have a substitute are 100% in llm"],
        "embeddings": [
            "On the held-out bitcoin_tweets, CONEM Combined ",
            f"with a macro-F1 of {scores['CONEM Combined, the best recipe']:.3f}",
            f"against {scores[['Label names', 'Gen-Z', 'TF-IDF']].max():.3f}. The task",
            "The task is to classify a test text, with the labels negative, positive",
        ],
        "probing": ["which of 15 concepts", f"{layers.All.max():.3f} at the best layer"],
    }
    for section, parts in expected.items():
        finding = get_finding(unfolded_page, section)
        assert [part for part in parts if part not in finding] == [], finding
    terms = dict(
        unfolded_page.locator("div.terms dt").evaluate_all(
            "all => all.map(term => [term.textContent, term.nextElementSibling.textContent])"
        )
    )
    assert {"All", "Training regimes", "Sum of p", "Held out"} <= {*terms}
    assert "95% confidence interval" in terms["Interval"]
    assert "1.00 points for concept ranking, 1.00% for cross-domain" in terms["Effect size"]


def test_the_leading_variants_training_code_comes_first(unfolded_page, report):
    sections = unfolded_page.locator(".training-code")
    expect(sections).to_have_count(4)
    expect(sections.first.locator("summary")).to_have_text("loss_context")
    variant = dict(report.config.variants)["loss_context"]
    code = sections.first.locator("pre").text_content()
    assert code == render_training_code(variant, report.config.settings)
    assert "conceptlab.ConceptTrainer(" in code


def test_a_long_table_shows_that_it_goes_on(page, report):
    row_count = next(len(table.frame) for table, _ in report.tables if table.name == "downstream")
    section = page.locator("#downstream")
    region = section.locator(".scroll").first
    button = section.get_by_role("button", name=f"This table goes on ↓ Show all {row_count} rows")
    expect(region).not_to_have_css("mask-image", "none")
    button.click()
    expect(button).to_be_hidden()
    expect(region).to_have_css("mask-image", "none")
    assert region.evaluate("region => region.scrollHeight - region.clientHeight") == 0
    expect(page.locator("#concept_sets .expand")).to_be_hidden()


def test_a_wide_table_scrolls_by_keyboard_and_keeps_its_labels(page):
    section = page.locator("#downstream")
    expect(section.locator(".hint").first).to_be_visible()
    region, label = section.locator(".scroll").first, section.locator("tbody th").first
    region.focus()
    left = label.bounding_box()["x"]
    for _ in range(5):
        page.keyboard.press("ArrowRight")
    expect(region).not_to_have_js_property("scrollLeft", 0)
    assert label.bounding_box()["x"] == left


def test_the_downloads_work_from_the_file_alone(page, report):
    def download(name):
        with page.expect_download() as pending:
            page.locator(f"[download='{name}']").press("Enter")
        assert pending.value.suggested_filename == name
        return pending.value.path().read_bytes()

    assert set(pd.read_csv(io.BytesIO(download("verdict.csv"))).verdict) >= {"better", "worse"}
    assert rb"\toprule" in download("downstream_full.tex")
    assert download("verdict.pdf").startswith(b"%PDF")
    assert b"<svg" in download("probes.svg")
    assert b"learning_rate" in download("settings.yaml")
    counts = [2 + len(table.list_views()) for table, _ in report.tables if len(table.frame)]
    expect(page.locator("[download]")).to_have_count(sum(counts) + 2 * len(report.figures) + 1)


def test_the_concept_browser_keeps_its_position_across_domains_and_back(page):
    count, cards = page.locator("#browser-count"), page.locator("article")
    page.get_by_role("searchbox").fill("entity")
    expect(count).to_contain_text("Showing 12 of")
    page.get_by_role("button", name="Show more").press("Enter")
    expect(cards).to_have_count(24)
    sentences = page.locator("article > p:first-child").all_inner_texts()
    page.get_by_label("Models trained on").select_option("news")
    cards.nth(20).scroll_into_view_if_needed()

    def assert_has_position():
        assert page.locator("article > p:first-child").all_inner_texts() == sentences
        expect(page.get_by_role("searchbox")).to_have_value("entity")
        expect(cards.nth(20).locator("tbody th").nth(1)).to_have_text("news / ntp")
        expect(cards.nth(20)).to_be_in_viewport()

    assert_has_position()
    page.goto("about:blank")
    page.go_back()
    assert_has_position()


def test_it_prints_within_a4_without_breaking_a_name_or_number(page):
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.set_viewport_size(A4_TEXT_AREA)
    page.emulate_media(media="print")
    expect(page.locator("details:not([open])")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert page.evaluate(LIST_BROKEN_WORDS, "th, td.number, #summary td, #conem td") == []
    sizes = page.locator("main table").evaluate_all(
        "all => all.map(table => parseFloat(getComputedStyle(table).fontSize))"
    )
    assert min(sizes) * 72 / 96 >= 5


def test_one_seed_report_claims_no_gain(small_page):
    expect(small_page.locator("#conclusion")).to_contain_text(
        "One run cannot show that a method helps, but that of loss_context differs"
    )
    expect(small_page.locator("#summary td").first).to_contain_text("the two runs differ: one seed")
    expect(small_page.locator("#summary .gains, #summary .costs")).to_have_count(0)


def test_conem_scores_are_inside_their_intervals(small_page):
    rows = {name: cells for name, *cells in read_rows(small_page.locator("#conem table").first)}
    for cell in (*rows["CONEM Combined, the best recipe"], *rows["TF-IDF"]):
        value, low, high = map(float, re.fullmatch(r"(\S+) \[(\S+), (\S+)\]", cell).groups())
        assert value - 0.1 < low < value < high < value + 0.1
    assert rows["CONEM Separate, the best recipe"][1] == "–"
    expect(small_page.locator("#conem .caption").first).to_contain_text("95% bootstrap interval")


@pytest.mark.parametrize("member", MARKUP_MEMBERS)
def test_members_that_look_like_markup_stay_text(small_page, member):
    small_page.get_by_role("searchbox").fill(member)
    headers = small_page.locator("article").first.locator("thead th")
    assert headers.all_text_contents()[2:] == [*MARKUP_MEMBERS, "Sum of p"]
    expect(small_page.locator("#examples td").nth(1)).to_have_text(", ".join(MARKUP_MEMBERS))
    expect(small_page.locator("article b, #examples b")).to_have_count(0)


def test_a_sampled_browser_gives_the_reason_why_a_word_has_no_set(small_page, small_results):
    sets = Results(small_results[1]).read_rows("sets")
    shown = small_page.evaluate("JSON.parse(browserData.textContent).sets.map(s => s.members[0])")
    assert 0 < len(shown) < len(sets)
    reasons = {
        shown[0]: f"sets found in a sample of {len(shown)} of the {len(sets)}.",
        min({*sets.word} - {*shown}): "is only in sets that the sample omits.",
        "Their": "“their” is in a test sentence, but in no set",
        "zzz": "No set has “zzz”. Only the test sentences",
    }
    for word, reason in reasons.items():
        small_page.get_by_role("searchbox").fill(word)
        expect(small_page.locator("#browser-count")).to_contain_text(reason)


def test_partial_report_lists_failed_pending_and_inapplicable_runs(
    browser, small_results, tmp_path
):
    config, files = small_results
    labels = {"train_domain": "news", "variant": "ntp"}
    failures = [JobOutcome(kind="answers", labels=labels, reason="post_train failed. <b>")]
    omitted = ("answers", "metrics", "probes", "control_probes", "conem_answers")
    sources = ReportSources(
        directory=tmp_path,
        config=config.model_copy(update={"failures": failures}),
        files={kind: paths for kind, paths in files.items() if kind not in omitted},
        earlier_code=[],
        is_complete=False,
    )
    write_partial_report(sources)
    with open_page(browser, tmp_path / "report.html", PHONE) as page:
        expect(page.locator(".note").first).to_contain_text("Only jobs that had finished")
        expect(page.locator("#conclusion")).to_have_text(read_answer(tmp_path))
        expect(page.locator("#conclusion")).to_contain_text("1 of 3 comparisons has no verdict")
        assert get_finding(page, "missing").endswith("1 failed, 8 pending, 2 not applicable.")
        assert get_finding(page, "probing") == "There is no result yet."
        first_row = read_missing_runs(page)[0]
        assert first_row == ["news / ntp", "failed", "fine-tuning", "spam", "0", failures[0].reason]


def test_sweep_report_names_the_chosen_point(browser, tmp_path):
    sweep = "{seeds: [0, 1, 2], parts: [ncp], sweep: {post_training.learning_rate: [0.01, 0.02]}}"
    config, files = build_config(SMALL_STUDY, sweep), {}
    chosen, other = dict(config.points)
    for point in (chosen, other):
        (tmp_path / point).mkdir()
        own = Simulation(tmp_path / point, config, 30).write_results()
        files |= {f"{point}/{kind}": paths for kind, paths in own.items()}
    del files[f"{other}/sentence_scores"]
    (tmp_path / "report.html").write_text(Report(config, Results(files)).render_page())
    with open_page(browser, tmp_path / "report.html", PHONE) as page:
        expect(page.locator("#conclusion")).to_contain_text(f"loss_context at {chosen} helps")
        assert f"Of 2 points, validation data chose loss_context at {chosen}" in get_finding(
            page, "points"
        )
        expect(page.locator(".training-code pre")).to_contain_text("learning_rate=0.01,")
        assert len(read_rows(page.locator("#sweep"))) == 2 * 3
        assert {row[0].rpartition(" at ")[2] for row in read_missing_runs(page)} == {other}
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
