"""A study with everything beyond the paper, its report in a browser, and its models in use."""

import io
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import torch
import yaml
from playwright.sync_api import expect, sync_playwright

from conceptlab.cli import main
from conceptlab.modeling.export import export_adapter, export_merged
from conceptlab.modeling.loading import load_model
from conceptlab.report.model_card import _render_loading_code
from conceptlab.scoring.resident_model import ResidentModel
from helpers.adapters import create_stack
from helpers.model_fixtures import (
    ROOT,
    load_peft_stack,
    save_model,
)
from helpers.processes import CONCEPTLAB_COMMAND, build_environment
from helpers.reference import assert_close
from helpers.studies import TASK, Checkout

INPUT = torch.tensor([[0, 5, 9, 33, 7]])
MARKUP_TEXT = "&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt; 🙂"
ADAPTER, TUNED = "adapters/news/my loss/seed0", "fine_tuned/snli/news/my loss/seed0"
LABEL_CONCEPTS = ["<SENTIMENT:NEGATIVE>", "<SENTIMENT:POSITIVE>"]


@pytest.fixture(scope="module")
def study(tmp_path_factory, model_directory):
    mine = {"objective": "concept_loss", "source": "rerank", "kind": "log_sum"}
    dataset = {**TASK, "label_concepts": LABEL_CONCEPTS}
    study = Checkout(
        tmp_path_factory.mktemp("beyond"),
        model_directory,
        domains=["arxiv", "news"],
        trained_domains=["news"],
        variants=["ntp", "my loss", "loss_random"],
        tasks=["snli"],
        seeds=[0, 1],
        roles={"context": "rerank"},
        sets={"parts_of_speech": ["NOUN", "VERB", "ADJ"]},
        evidence={"gold": {"path": "gold.csv"}, "word_similarity": {"mine": "similar.csv"}},
        conem={"model": {"name": str(model_directory)}, "datasets": ["mine"], "held_out": []},
        catalog={
            "variants": {"my loss": mine},
            "sources": {"rerank": {"model": {"name": str(model_directory)}}},
            "datasets": {"mine": dataset},
        },
    )
    data = study.directory / "data"
    (data / "gold.csv").write_text("text,start,end,pos,substitutes\nA car.,2,5,NOUN,auto;machine\n")
    (data / "similar.csv").write_text("a,b,score\ncar,auto,9\ncar,tree,1\nway,road,7\n")
    lines = (data / "arxiv.txt").read_text().splitlines()
    (data / "arxiv.txt").write_text("\n".join(f"{MARKUP_TEXT} {line}" for line in lines))
    classified = "results/test/conem/classified/mine/separate_paper/metrics.json"
    study.run("--cores", "2", "all", classified)
    return study


def run_command(capsys, monkeypatch, *arguments):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    main([str(argument) for argument in arguments])
    return capsys.readouterr().out


def load_with_card_code(directory, code, monkeypatch):
    monkeypatch.chdir(directory)
    names = {}
    exec(code, names)
    return names["model"]


def test_the_tables_have_verdicts_intervals_and_controls(study):
    def read_table(name):
        return pd.read_csv(study.results / f"tables/{name}.csv")

    verdict = read_table("verdict")
    assert list(verdict.verdict) == ["too little data"] * 6
    assert verdict.change.notna().all()
    assert read_table("concept_ranking").ranking.between(0, 1).all()
    trained = read_table("cross_domain").query("variant != 'base'")
    assert set(trained.train_domain) == {"news"}
    assert trained.filter(regex="_ppl|^tempered").notna().all(axis=None)
    accuracy = read_table("downstream").query(
        "measure == 'accuracy' and variant != 'majority class'"
    )
    assert (accuracy["snli:high"] > accuracy["snli:low"]).all()
    sizes = read_table("concept_sets").pivot(index="domain", columns="source", values="mean_size")
    assert list(sizes["random"]) == list(sizes["rerank"])
    assert list(read_table("set_quality").source) == ["random", "rerank"]
    assert read_table("word_similarity").rho_mine.count() == 4
    assert re.search(
        r"\d \\\[[\d.,]+, [\d.,]+\\\]", (study.results / "tables/perplexity.md").read_text()
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_report_opens_with_the_verdict_and_its_browser_finds_a_word(study):
    members = pd.read_parquet(study.results / "perplexity/base/on_arxiv/members.parquet")
    sets = [rows for _, rows in members.query("source == 'rerank'").groupby(["sentence", "start"])]
    selected = next(
        s for s in sets if len(s) > 1 and s.sentence.iloc[0][: s.start.iloc[0]].count("🙂")
    )
    fractions = torch.tensor(selected.log_prob.to_numpy()).softmax(0) * 100
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        errors, requests = [], []
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((study.results / "report.html").as_uri())
        expect(page.locator("h2").first).to_have_text("Does concept training help?")
        assert page.get_by_alt_text("Changes from the baseline").evaluate(
            "image => image.naturalWidth"
        )

        page.get_by_role("searchbox").fill(selected.member.iloc[0].upper())
        card = (
            page.locator("article")
            .filter(has_text=selected.sentence.iloc[0])
            .filter(has_text="sets from rerank")
            .first
        )
        expect(card.locator("mark")).to_have_text(selected.member.iloc[0])
        expect(card.locator("thead th")).to_have_text(["Model", *selected.member, "Sum of p"])
        expect(card.locator("tr")).to_have_count(5)
        cells = card.locator("tr").nth(1).locator("td").all_inner_texts()
        assert [float(cell[:-1]) for cell in cells[:-1]] == pytest.approx(
            fractions.tolist(), abs=0.006
        )
        page.get_by_role("searchbox").fill("zzz")
        expect(page.locator("#browser-count")).to_contain_text("Only the test sentences")
    assert not errors
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []


@pytest.mark.parametrize("form", [[], ["--adapter"]])
def test_an_export_loads_as_its_card_says(
    study, model_directory, tmp_path, capsys, monkeypatch, form
):
    directory = tmp_path / "my export"
    run_command(capsys, monkeypatch, "export", study.results / TUNED, directory, *form)
    card = (directory / "README.md").read_text()
    assert yaml.safe_load(card.split("---")[1])["base_model"] == str(model_directory)
    assert "### Input:\n    {text}" in card
    code = "\n".join(re.findall(r"^    ((?:import|\w+ =) .*)", card, re.MULTILINE))
    stack = load_peft_stack(
        load_model(model_directory), [study.results / ADAPTER, study.results / TUNED]
    )
    exported = load_with_card_code(directory, code, monkeypatch)
    assert_close(exported(INPUT).logits, stack(INPUT).logits, 1e-4)
    with pytest.raises(SystemExit, match="already exists"):
        run_command(capsys, monkeypatch, "export", study.results / TUNED, directory)


@pytest.mark.parametrize("quantization", ["none", "nf4"])
@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_any_stack_exports_with_the_same_logits(
    tmp_path, tokenizer, monkeypatch, model_type, quantization
):
    base = save_model(tmp_path / "base", tokenizer, model_type=model_type)
    model = create_stack(ResidentModel.load(base, quantization), tmp_path)[1]
    stack = [tmp_path / "adapter0", tmp_path / "adapter1"]
    export_merged(base, quantization, stack, tmp_path / "merged")
    export_adapter(stack, tmp_path / "adapter", str(base))
    for name in ("merged", "adapter"):
        tokenizer.save_pretrained(tmp_path / name)
        code = _render_loading_code(str(base), quantization, name == "adapter")
        exported = load_with_card_code(tmp_path / name, code, monkeypatch)
        assert_close(exported(INPUT).logits, model(INPUT).logits)


def test_a_model_whose_parent_has_changed_is_refused(study, tmp_path, capsys, monkeypatch):
    for directory in (ADAPTER, TUNED):
        shutil.copytree(study.results / directory, tmp_path / directory)
    shutil.copy(
        study.results / "adapters/news/ntp/seed0/adapter_model.safetensors", tmp_path / ADAPTER
    )
    with pytest.raises(SystemExit, match="has changed"):
        run_command(capsys, monkeypatch, "export", tmp_path / TUNED, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(SystemExit, match="holds no finished model"):
        run_command(capsys, monkeypatch, "predict", "We", tmp_path)


def test_predict_shows_the_words_of_the_studys_own_table(study, capsys, monkeypatch):
    words = pd.read_csv(study.results / "tables/next_words.csv", index_col="variant")
    models = [study.results / "adapters/news/ntp/seed0", study.results / ADAPTER]
    lines = run_command(capsys, monkeypatch, "predict", words.prompt["ntp"], *models).splitlines()
    assert len(lines) == 6
    assert re.split(" {2,}", lines[1])[1:] == list(words["first"][["base", "ntp", "my loss"]])


@pytest.mark.parametrize(
    ("model", "results", "column"),
    [
        (TUNED, TUNED, "most_probable"),
        ("conem/runs/mine/paper", "conem/classified/mine/separate_paper", "prediction"),
    ],
)
def test_classify_gives_the_studys_own_labels(
    study, tmp_path, capsys, monkeypatch, model, results, column
):
    tested = pd.read_parquet(study.results / results / "predictions.parquet")
    pd.DataFrame({"Text": [*tested.texts.str[0], "@all"]}).to_excel(tmp_path / "new.xlsx")
    output = run_command(
        capsys, monkeypatch, "classify", study.results / model, "--file", tmp_path / "new.xlsx"
    )
    table = pd.read_csv(io.StringIO(output))
    assert list(table.label[:-1]) == list(tested[column])
    assert table.iloc[-1].tolist()[:2] == [len(tested) + 2, "'@all"]


def test_classify_takes_a_prompt_of_concepts(study, capsys, monkeypatch):
    start = ["classify", study.results / "conem/runs/mine/paper", "--text", "Good."]
    label = run_command(capsys, monkeypatch, *start).split(",")[-1].strip()
    prompts = [part for concept in LABEL_CONCEPTS for part in ("--prompt", concept)]
    assert run_command(capsys, monkeypatch, *start, *prompts).endswith(f":{label.upper()}>\n")
    with pytest.raises(SystemExit, match="Did you mean '<SENTIMENT:POSITIVE>'"):
        run_command(capsys, monkeypatch, *start, "--prompt", "<SENTIMENT:POSITIV>")


def test_full_weight_post_training(tmp_path, model_directory, capsys, monkeypatch):
    grid = {"domains": ["news"], "variants": ["loss_context"], "tasks": ["snli"]}
    study = Checkout(tmp_path, model_directory, **grid, post_training={"full_weights": True})
    study.run("--cores", "2")
    directory = study.results / "adapters/news/loss_context/seed0"
    pairs = zip(
        load_model(directory).parameters(), load_model(model_directory).parameters(), strict=True
    )
    assert not any(torch.equal(*pair) for pair in pairs)
    assert pd.read_csv(study.results / "tables/perplexity.csv").ntp_ppl.nunique() == 2
    tuned = study.results / "fine_tuned/snli/news/loss_context/seed0"
    run_command(capsys, monkeypatch, "export", tuned, tmp_path / "out")
    expected = load_peft_stack(load_model(directory), [tuned])(INPUT).logits
    assert_close(load_model(tmp_path / "out")(INPUT).logits, expected)


def test_a_studys_paths_mean_the_same_wherever_it_is_started(tmp_path):
    directory, target = tmp_path / "my study", "results/demo/tasks/reviews/rows.parquet"
    main(["init", str(directory)])
    conceptlab = [*CONCEPTLAB_COMMAND, "run"]
    snakemake = [sys.executable, "-m", "snakemake", "--snakefile", ROOT / "Snakefile"]
    named = ["--configfile", "my study/conceptlab.yaml"]

    def run(start, *arguments):
        environment = build_environment(ROOT / "src")
        options = {"cwd": start, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run([*arguments, "--cores", "1", target], **options)
        assert not done.returncode, done.stderr
        return done.stderr

    run(tmp_path, *snakemake, *named)
    assert (directory / target).exists()
    for start, arguments in ((directory, []), (directory / "examples", []), (tmp_path, named)):
        assert "Nothing to be done" in run(start, *conceptlab, *arguments)
    assert list(tmp_path.rglob("results")) == [directory / "results"]
