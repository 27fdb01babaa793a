"""A full-size report in a browser, and its tables and figures in a two-column paper."""

import io
import re
import shutil
import subprocess

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from conceptlab.report import glossary
from conceptlab.report.table import Table
from helpers.full_report import build_full_report

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 375, "height": 740}
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    report = build_full_report(tmp_path_factory.mktemp("results"))
    report.directory = tmp_path_factory.mktemp("report")
    (report.directory / "report.html").write_text(report.render_page())
    return report


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(params=[LAPTOP, PHONE], ids=["laptop", "phone"])
def page(browser, report, request):
    with browser.new_context(viewport=request.param) as context:
        page, errors = context.new_page(), []
        for event in ("pageerror", "console"):
            page.on(event, lambda error: errors.append(error))
        page.goto((report.directory / "report.html").as_uri())
        yield page
        assert not errors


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
    for figure in report.figures:
        figure.write(tmp_path)
        graphic = rf"\includegraphics[width=\linewidth]{{{figure.name}.pdf}}"
        parts.append(rf"Text. \begin{{figure}}{graphic}\caption{{A}}\end{{figure}}")
    compile_article(tmp_path, "\n".join(parts), preamble)


@needs_latex
def test_wide_and_unusual_text_compiles(report, tmp_path):
    texts = ["".join(map(chr, range(start, start + 64))) for start in range(0, 0x500, 64)]
    frame = pd.DataFrame({f"W{'m' * n}": [*texts, "W" * 999, "[x] *"] for n in range(0, 40, 10)})
    table = Table("wide", "Wide", f"{'a/' * 90} {'W' * 200} {texts[2]}", frame.assign(n=1e300), 3)
    table.write(tmp_path, report.tables[0][1])
    compile_article(tmp_path, r"\input{wide.tex}")


def test_the_papers_layouts_have_its_figures_and_bold_the_best(report):
    latex = {table.name: table.render("tex", context) for table, context in report.tables}
    assert re.search(r"loss\\_context & arxiv & paper & 0\.891 & 0\.850", latex["downstream"])
    assert "1,281.9" in latex["cross_domain"]
    assert "not comparable" in latex["cross_domain"]
    assert len(re.findall(r"^\w+ & \w+ & ", latex["robustness"], re.MULTILINE)) == 9
    table = next(table for table, _ in report.tables if table.name == "perplexity")
    best = table.frame.groupby("domain").ntp_ppl.min()
    assert all(rf"\textbf{{{value:.2f}}}" in latex["perplexity"] for value in best)


def test_every_column_is_defined(report):
    own_names = {*report.config.plan.tasks, *dict(report.config.datasets)}
    for table, _ in report.tables:
        undefined = {name for name in table.get_headers() if not glossary.describe_column(name)[1]}
        assert {name for name in undefined if not name.startswith("layer_")} <= own_names


def test_the_file_is_under_ten_megabytes(report):
    assert (report.directory / "report.html").stat().st_size < 10**7


def test_the_first_screen_has_the_effects_and_nothing_overflows(page):
    expect(page.locator("#sizes")).to_contain_text("3 seeds")
    expect(page.locator("#summary .change").first).to_be_in_viewport(ratio=1)
    for text in ("better", "worse", "no result yet", "no effect larger than"):
        expect(page.locator("#summary td", has_text=text).first).to_be_visible()
    if page.viewport_size == LAPTOP:
        expect(page.locator("#summary")).to_be_in_viewport(ratio=1)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    # A figure's smallest text has 7 points at its natural size.
    scales = page.locator("img").evaluate_all("all => all.map(i => i.width / i.naturalWidth)")
    assert min(scales) * 7 * 96 / 72 >= 9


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
    assert rb"\toprule" in download("downstream.tex")
    assert download("verdict.pdf").startswith(b"%PDF")
    assert b"<svg" in download("probes.svg")
    assert b"learning_rate" in download("settings.yaml")
    table_count = sum(bool(len(table.frame)) for table, _ in report.tables)
    expect(page.locator("[download]")).to_have_count(3 * table_count + 2 * len(report.figures) + 1)


def test_the_concept_browser_pages_and_survives_back(page):
    count = page.locator("#browser-count")
    page.get_by_role("searchbox").fill("entity")
    page.get_by_label("Models trained on").select_option("news")
    expect(count).to_contain_text("Showing 12 of")
    page.get_by_role("button", name="Show more").press("Enter")
    expect(page.locator("article")).to_have_count(24)
    page.goto("about:blank")
    page.go_back()
    query, domain = (page.locator(f"#browser-{name}").input_value() for name in ("word", "domain"))
    expect(count).to_contain_text(re.compile("Showing (12|24) of" if query else "Showing 1 of"))
    expect(page.locator("article tbody th").nth(1)).to_have_text(f"{domain} / ntp")


def test_it_prints_within_a4(page):
    page.set_viewport_size({"width": round(180 / 25.4 * 96), "height": 1000})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator("details:not([open])")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
