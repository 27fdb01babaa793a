"""Config files on the command line, repeated keys, and environment variables in paths."""

import json
from pathlib import Path

import pytest
from snakemake.cli import parse_args

from conceptlab.cli.planning import build_snakemake_arguments, plan_workflow
from conceptlab.config.loading import check_unique_keys
from conceptlab.config.sweep import expand_sweep
from conceptlab.errors import InputError
from helpers.configs import load_preset


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "conceptlab.yaml"),
        ("--configfile a b --config x=1", "conceptlab.yaml a b"),
        ("--configfile=a -n --configfiles b -- target", "conceptlab.yaml a b"),
        ("--configfile ../other/conceptlab.yaml a", "../other/conceptlab.yaml a"),
    ],
)
def test_config_files_go_on_top_of_the_study_file(tmp_path, monkeypatch, arguments, expected):
    monkeypatch.chdir(tmp_path)
    Path("conceptlab.yaml").touch()
    args = parse_args(build_snakemake_arguments(arguments.split()))[1]
    assert [p.absolute() for p in args.configfile] == [tmp_path / n for n in expected.split()]
    assert [*args.targets] == ["target"] * ("target" in arguments)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("seeds: [0]\nnote: x\nseeds: [1]", "1 and 3"),
        ("a:\n  - {b: {seeds: 1, 'seeds': 2}}", "2 and 2"),
        ('{\n\t"seeds": [0],\n\t"seeds": [1]\n}', "2 and 3"),
    ],
)
def test_a_repeated_key_is_refused(tmp_path, text, lines):
    (tmp_path / "more.yaml").write_text(text)
    with pytest.raises(InputError, match=f"more.yaml: duplicate key 'seeds', on lines {lines}"):
        check_unique_keys(tmp_path / "more.yaml")


def test_merged_and_json_keys_are_no_repeats_but_every_file_is_checked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("conceptlab.yaml").write_text("a: &a {x: 1}\nb: {<<: *a, x: 2}")
    Path("a.json").write_text(json.dumps({"note": "\U0001f600", "a": {"x": 1}}, indent="\t"))
    Path("b.yaml").write_text("note: a\nnote: b")
    with (
        pytest.raises(SystemExit, match=r"b\.yaml: duplicate key 'note'"),
        plan_workflow(["--configfile", "a.json", "b.yaml"]),
    ):
        pass


def test_variables_are_expanded_in_every_path_and_nowhere_else(monkeypatch):
    monkeypatch.setenv("ROOT", "/root")
    study = load_preset("""
        results_dir: $ROOT/results
        data_dir: ${ROOT}_data/$$ROOT/5$.csv
        note: $ROOT
        model: {name: $ROOT/model}
        conem: {model: {name: $ROOT/gpt2}}
        compute: {vllm_python: $ROOT/python}
        sweep: {model.name: [$ROOT/a, $ROOT/b]}
        evidence:
          gold: {path: $ROOT/gold}
          word_similarity: {a: $ROOT/words}
          substitute_ranking: {a: $ROOT/substitutes}
          sentence_similarity: {a: $ROOT/pairs, b: {hub: {id: $ROOT/hub, test: test}}}
          benchmarks: {include_path: $ROOT/tasks}
        catalog:
          corpora: {news: {files: [$ROOT/news]}, arxiv: {files: $ROOT/arxiv}}
          sources: {llm: {model: {name: $ROOT/chat}}, file: {path: "$ROOT/{domain}"}}
          tasks: {snli: {files: {train: $ROOT/train}, instruction: $ROOT}}
    """)
    assert (study.results_dir, study.data_dir) == ("/root/results", "/root_data/$ROOT/5$.csv")
    assert study.note == study.catalog.tasks["snli"].instruction == "$ROOT"
    assert study.model_dump_json().count("$ROOT") == 3
    assert [p.study.model.name for p in expand_sweep(study).values()] == ["/root/a", "/root/b"]


@pytest.mark.parametrize("name", ["UNSET_ROOT", "EMPTY_ROOT"])
def test_an_unset_or_empty_variable_is_refused(monkeypatch, name):
    monkeypatch.setenv("EMPTY_ROOT", "")
    with pytest.raises(InputError, match=f"results_dir: .* variable {name}, which is unset"):
        load_preset(f"results_dir: ${name}/results")
