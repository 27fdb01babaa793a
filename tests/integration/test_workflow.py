"""A small study from end to end, undisturbed and disturbed."""

import json
import re
import resource

import pandas as pd
import peft
import pytest

from conceptlab.concepts.generation import generate_replies
from conceptlab.config.concepts import LlmSource
from conceptlab.files import hash_file
from conceptlab.modeling.loading import load_model
from conceptlab.training.tracking import read_metrics
from helpers.archives import assert_archive_rebuilds_tables
from helpers.processes import kill_process_group, wait_for_output
from helpers.studies import SMALL_GRID, TASK, Checkout, append_text, wait_until

RUN = ("--cores", "2")
# Enough steps to be interrupted in, and names that a shell would trip over.
SETTINGS = {
    **SMALL_GRID,
    "tasks": ["snli", "my task"],
    "fine_tuned_domains": ["combined"],
    "post_training": {"epochs": 10, "validate_every": 3},
    "fine_tuning": {"steps": 24, "validate_every": 3},
    "catalog": {"tasks": {"my task": {**TASK, "instruction": 'It\'s $HOME `x` {y}; "{labels}"'}}},
}
ADAPTER = "adapters/news/loss_context/seed0"
TUNED = "fine_tuned/snli/base/seed0"


@pytest.fixture(scope="module")
def finished(tmp_path_factory, model_directory):
    study = Checkout(tmp_path_factory.mktemp("a study"), model_directory, **SETTINGS)
    study.run(*RUN)
    return study


@pytest.fixture
def study(finished, tmp_path):
    """A copy of the finished study, in another directory."""
    return finished.copy_to(tmp_path)


def test_an_archive_with_tasks_rebuilds_the_same_tables(finished, tmp_path):
    texts = assert_archive_rebuilds_tables(finished, tmp_path, table_count=17)
    assert "test rows of my task" in texts


def test_the_study_writes_every_table_and_leaves_nothing_to_do(finished):
    for name in ("perplexity", "cross_domain", "robustness", "downstream"):
        assert all((finished.results / f"tables/{name}.{s}").stat().st_size for s in ("md", "tex"))
    across = pd.read_csv(finished.results / "tables/cross_domain.csv")
    assert len(across) == 3 * (1 + 3 * 2)
    assert across[["ntp_ppl", "ncp_ppl_file"]].notna().all(axis=None)
    assert across.ntp_ppl.is_unique
    assert pd.read_csv(finished.results / "tables/downstream.csv")["my task"].notna().all()
    assert (finished.results / "report.html").read_text().count("<img ") == 4
    assert {path.name for path in finished.results.glob("figures/*.???")} == {
        f"{name}.{kind}"
        for name in ("verdict", "transfer", "post_training_loss", "fine_tuning_loss")
        for kind in ("pdf", "svg")
    }
    assert finished.plan() == {}
    assert not (finished.results / "resume").exists()


def test_artifacts_are_standard_and_have_their_provenance(finished, model_directory):
    model = peft.PeftModel.from_pretrained(load_model(model_directory), finished.results / ADAPTER)
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)
    provenance = json.loads(
        (finished.results / ADAPTER / "adapter_model.provenance.json").read_text()
    )
    sentences = "corpora/news/sentences.parquet"
    assert provenance["inputs"][sentences] == hash_file(finished.results / sentences)
    assert provenance["settings"]["training"]["epochs"] == 10
    assert provenance["format_version"] == 2
    weights = finished.results / ADAPTER / "adapter_model.safetensors"
    assert provenance["output_digests"][weights.name] == hash_file(weights)
    assert provenance["throughput"]["tokens_per_second"] > 0
    assert provenance["model"]["revision"]
    assert provenance["packages"]["peft"] == peft.__version__


def test_all_models_are_tested_on_the_same_rows(finished):
    tables = [
        pd.read_parquet(p) for p in finished.results.glob("*tuned/snli/**/predictions.parquet")
    ]
    assert len(tables) == 4
    assert len({tuple(table.texts.str[0]) for table in tables}) == 1


@pytest.mark.parametrize(("directory", "truncate"), [(ADAPTER, False), (TUNED, True)])
def test_a_run_that_is_killed_resumes_and_gives_the_same_tables(
    study, finished, directory, truncate
):
    def list_checkpoints():
        return sorted(study.results.glob(f"resume/{directory}/*/*/checkpoints/step-*.pt"))

    study.delete_result(directory)
    target = f"results/test/{directory}/adapter_model.safetensors"
    study.kill_when(lambda: len(list_checkpoints()) >= 2, target)
    assert not (study.directory / target).exists()
    # The job's process takes a moment to die.
    status = wait_until(lambda: "failed jobs" in (text := study.run(command="status")) and text, 60)
    assert re.search(rf"^{directory} +\d+/\d+ +[\d.]+ +[\d.]+ +[\d,]+$", status, re.MULTILINE)
    saved = list_checkpoints()
    if truncate:
        last = saved.pop()
        last.write_bytes(last.read_bytes()[:999])
    log = status.partition("Logs of the failed jobs:")[2].strip()

    study.run("--unlock")
    study.run(*RUN)

    assert f"Resuming after step {int(saved[-1].stem[5:])} " in (study.directory / log).read_text()
    assert study.read_tables() == finished.read_tables()
    curve = pd.read_parquet(study.results / directory / "curve.parquet")
    live = pd.DataFrame(read_metrics(study.results / "live" / directory))
    pd.testing.assert_frame_equal(live[["step", "train_loss"]], curve[["step", "train_loss"]])
    assert hash_file(study.directory / target) == hash_file(finished.directory / target)


def test_a_write_that_fails_publishes_nothing_and_partial_tables_show_the_gap(study, finished):
    study.delete_result(TUNED)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    study.run(*RUN, preexec_fn=limit_file_size, forked_roles=(), fails=True)
    assert not list((study.results / TUNED).glob("*"))
    status = study.run(command="status")
    assert "results/test/logs/fine_tune/snli/base/seed0.log" in status
    assert next(line for line in status.splitlines() if line.startswith("base")).split() == [
        "base",
        "#",
        "!",
        "#",
    ]

    study.run(command="tables")
    partial = pd.read_csv(study.results / "partial/downstream.csv")
    assert list(partial.snli.isna()) == list(partial.variant == "base")
    assert partial["my task"].notna().all()

    study.run(*RUN)
    assert study.read_tables() == finished.read_tables()


def test_partial_tables_leave_out_stale_results(study):
    changes = {"catalog": {"tasks": {"snli": {"instruction": "Another."}}}}
    study.run(command="tables", changes=changes)
    assert pd.read_csv(study.results / "partial/downstream.csv").snli.isna().all()


def test_a_tasks_missing_file_blocks_that_task_alone(study):
    changes = {"catalog": {"tasks": {"snli": {"files": {"train": "gone.csv"}}}}}
    assert "snli: data/gone.csv is missing" in study.run(*RUN, changes=changes)
    table = pd.read_csv(study.results / "tables/downstream.csv")
    assert table.snli.isna().all()
    assert table["my task"].notna().all()
    assert (study.results / TUNED / "metrics.json").exists()


def test_the_preflight_check_lists_everything_that_is_missing(
    tmp_path, model_directory, monkeypatch
):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    study = Checkout(tmp_path, model_directory)
    study.config = {"study": "test", "catalog": {"corpora": {"arxiv": {"files": "mine.txt"}}}}
    for variable in ("NYT_API_KEY", "YOUTUBE_API_KEY"):
        monkeypatch.delenv(variable, raising=False)
    output = study.run(*RUN, fails=True)
    for part in (
        "mine.txt is missing",
        "NYT_API_KEY",
        "YOUTUBE_API_KEY",
        "hf auth login",
    ):
        assert part in output
    assert "Meta-Llama-3-8B needs a GPU" in output
    assert "vLLM's release needs a GPU" in output
    assert "z8s6w86tr3" in output
    assert "Traceback" not in output
    assert not (study.results / "logs").exists()
    dry_run = study.run("--dry-run")
    for part in ("mine.txt is missing", "NYT_API_KEY", "z8s6w86tr3", "needs a GPU", "Job stats"):
        assert part in dry_run
    assert "needs a GPU" not in study.run("--dry-run", "--profile", "slurm")


def test_killed_jobs_that_ask_or_score_give_the_same_results(study, finished, model_directory):
    study.delete_result("perplexity/base/on_news")
    with study.start_blocked(*RUN) as controller:
        kill_process_group(controller)
        wait_for_output(controller)
    study.run("--unlock")
    study.run(*RUN)
    assert study.read_tables() == finished.read_tables()

    append_text(
        study.directory / "src/conceptlab/concepts/backends/transformers_backend.py",
        "SHARD_SIZE = 2",
    )
    source = {
        "model": {"name": str(model_directory)},
        "backend": "transformers",
        "max_new_tokens": 12,
    }
    study.config["catalog"]["sources"]["llm"] = source
    target = "results/test/concepts/llm/news/replies.parquet"
    study.kill_when(lambda: list(study.results.glob("cache/replies/*/*.json")), target)
    study.run("--unlock")
    saved = 2 * len(list(study.results.glob("cache/replies/*/*.json")))
    study.run(*RUN, target)
    assert f"and {saved} have a saved reply" in study.read_log("ask_for_synonyms/llm/news")
    nouns = pd.read_parquet(study.results / "corpora/news/nouns.parquet")
    undisturbed = generate_replies(nouns, LlmSource(**source), study.directory / "other cache")
    pd.testing.assert_frame_equal(
        pd.read_parquet(study.directory / target), undisturbed.drop(columns="served_model")
    )
