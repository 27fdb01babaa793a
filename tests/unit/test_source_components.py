"""A user's function as a source: its return value, weights, settings, files and stored results."""

import math
from random import Random
from types import SimpleNamespace

import pandas as pd
import pytest

import conceptlab
from conceptlab.config.concepts import ControlSource
from conceptlab.config.sweep import expand_sweep
from conceptlab.config.training import Variant
from conceptlab.errors import InputError
from conceptlab.files import write_json
from conceptlab.pipeline.stage import load_script
from conceptlab.report.inputs import compute_substitute_fraction
from conceptlab.report.rejected import build_rejected_table, count_dropped_targets, read_rejections
from conceptlab.report.results import Results
from helpers.configs import load_preset
from helpers.model_fixtures import ROOT
from helpers.sentences import parse_targets

IDEA = """
from pathlib import Path

def propose(targets, *, words: Path, count: int = 1):
    return [words.read_text().split()[:count] for _ in targets.word]

def imitate(targets, like):
    return list(like.members)

def read_default(targets, *, words: Path = Path("words.txt")):
    return []
"""


def load_stage(name):
    return load_script(str(ROOT / f"workflow/scripts/{name}.py"))


def run_stage(name, study, source, directory, **inputs):
    """Run a script on the Parquet files `inputs`, and return its output's path and its notes."""
    script = load_stage(name)
    context = SimpleNamespace(study=study, wildcards={"source": source, "domain": "news"})
    files = script.Config.list_files(context)
    job = SimpleNamespace(
        wildcards=context.wildcards,
        inputs={key: [path] for key, path in inputs.items()},
        files=files,
        notes={},
        thread_count=1,
        get_input=inputs.get,
        get_output=lambda output: directory / f"{source}_{output}.parquet",
        get_file_groups=lambda prefix: [v for k, v in files.items() if k.startswith(prefix)],
    )
    script.run(job, script.Config.from_context(context))
    return job.get_output("sets" if name == "build_sets" else "nouns"), job.notes


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "returned a NoneType"),
        ({"dog": ["hound"]}, "returned a dict"),
        ([[], []], "2 items for 1 targets"),
        (["hound"], "item 0, for the target 'dog', is 'hound'"),
        ([[("hound", 1)]], "expected a string"),
        ([{"hound": -1}], "the weight -1"),
        ([{"hound": math.nan}], "the weight nan"),
        ([{"hound": "1"}], "the weight '1'"),
    ],
)
def test_an_invalid_return_value_is_described(result, message):
    with pytest.raises(InputError, match=message):
        conceptlab.concept_sets(parse_targets("My [dog] barks"), lambda _: result)


def test_weights_follow_their_members_through_the_filter_and_the_controls():
    targets = parse_targets("Two [dogs] ran", "Two [cars] ran", "Two [ideas] ran")
    proposals = [{"pup": 1, "quickly": 9, "hound": 3, "mutt": 0}, {"cars": 5, "auto": 2}, ["plan"]]
    sets = conceptlab.concept_sets(targets, lambda _: proposals)
    assert list(sets.members) == [["dogs", "hounds", "pups"], ["cars", "autos"], ["ideas", "plans"]]
    assert list(sets.weights) == [[3, 3, 1], [5, 2], None]
    for control in ("random", "shuffled"):
        assert list(conceptlab.concept_sets(sets, control).weights) == list(sets.weights)
    unfiltered = conceptlab.concept_sets(targets, lambda _: proposals, filter=False, max_members=2)
    assert (unfiltered.members[0], unfiltered.weights[0]) == (["dogs", "quickly"], [9, 9])


@pytest.mark.parametrize("use_filter", [True, False])
def test_every_substitute_is_kept_or_counted(use_filter):
    generator, words = Random(0), ["pup", "Pup", "owl", "HTN", "", "ran off", "cat", "hound"]
    proposals = [generator.choices(words, k=generator.randrange(9)) for _ in range(50)]
    targets = parse_targets(*["I saw a [dog]"] * 50)
    sets = conceptlab.concept_sets(targets, lambda _: proposals, filter=use_filter, max_members=3)
    dropped_count = sum(record["dropped"] for record in sets.attrs["rejected"])
    assert sum(len(each) - 1 for each in sets.members) + dropped_count == sum(map(len, proposals))


def test_the_reported_weight_on_substitutes_follows_the_weights():
    members, weights = [["a", "b"], ["c", "d", "e"], None], [[3.0, 1.0], None, None]
    sets = pd.DataFrame({"sentence": "s", "members": members, "weights": weights})
    loss, augment = (
        Variant(objective="concept_loss", concept_weight=0.5),
        Variant(objective="augment"),
    )
    assert compute_substitute_fraction(sets, loss) == pytest.approx(0.5 * (1 / 4 + 2 / 3) / 2)
    assert compute_substitute_fraction(sets, augment) == pytest.approx((0.5 / 5 + 2 / 5) / 2)


def test_the_example_counts_only_training_text():
    targets = parse_targets("The [dog] ran", "The [cat] ran", "The [cat] sat", "The [owl] sat")
    reference = f"{ROOT}/examples/components/source.py:propose_substitutes"
    sets = conceptlab.concept_sets(targets.assign(split=["train"] * 3 + ["test"]), reference)
    assert (sets.members[0], sets.weights[0]) == (["dog", "cat"], [1, 2])
    with pytest.raises(InputError, match="Did you mean 'keep'"):
        conceptlab.concept_sets(targets, reference, kep=1)


def test_a_users_source_has_files_controls_gold_and_sweeps(tmp_path):
    (tmp_path / "idea.py").write_text(IDEA)
    (tmp_path / "news.txt").write_text("hound pup")
    changes = [
        f"data_dir: {tmp_path}",
        "roles: {context: mine}",
        "variants: [ntp, loss_context, loss_random]",
        "evidence: {gold: {path: gold.jsonl}}",
        f"""catalog:
          sources:
            mine: {{kind: "{tmp_path}/idea.py:propose", words: news.txt}}
            copy: {{kind: "{tmp_path}/idea.py:imitate", like: mine}}
            stale: {{kind: "{tmp_path}/idea.py:read_default"}}""",
    ]
    study = load_preset(*changes, "sweep: {catalog.sources.mine.count: [1, 2]}")
    assert study.judged_sources == ["mine", "random"]
    assert isinstance(study.catalog.sources["copy"], ControlSource)
    settings = {key: value for key, _, value in study.list_components()}
    assert settings["catalog.sources.mine"] == {"words": tmp_path / "news.txt"}
    with pytest.raises(InputError, match="'words' has a default"):
        study.list_source_files(study.catalog.sources["stale"], "news")
    parse_targets("My [dog] barks").to_parquet(nouns := tmp_path / "nouns.parquet")
    for count, point in enumerate(expand_sweep(study).values(), start=1):
        path, _ = run_stage("build_sets", point.study, "mine", tmp_path, nouns=nouns)
        assert list(pd.read_parquet(path).members[0]) == ["dog", "hound", "pup"][: count + 1]
    path, _ = run_stage("build_sets", study, "random", tmp_path, nouns=nouns, like=path)
    assert len(pd.read_parquet(path).members[0]) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("wordnet: {relaton: hypernyms}", "sources.wordnet: Unknown key 'relaton'"),
        ("rerank: {keep: 0}", "sources.rerank: keep: Input should be greater than 0"),
        ("mine: {kind: thesaurus}", "sources.mine: path: This key is required"),
        ("mine: {path: a.csv}", "sources.mine.kind: This key is required"),
        ("llm: {bakend: vllm}", "sources.llm: Unknown key 'bakend'"),
    ],
)
def test_a_built_in_sources_settings_are_checked_with_the_config(change, message):
    with pytest.raises(InputError, match=message):
        load_preset(f"catalog: {{sources: {{{change}}}}}")


@pytest.mark.parametrize(
    ("source", "stored"),
    [
        ("wordnet", {"relation": "synonyms"}),
        ("wordnet_hypernyms", {"kind": "wordnet", "relation": "hypernyms", "seed": None}),
        ("llm", {}),
        ("llm_hypernyms", {"kind": "llm", "relation": "hypernyms"}),
        ("file", {}),
        ("rerank", {"keep": 5, "min_score": 0.3}),
        ("random", {"seed": 0}),
        ("shuffled", {"kind": "shuffled", "seed": 0}),
    ],
)
def test_stored_settings_match_only_their_own_source(source, stored):
    study, config_type = load_preset(), load_stage("build_sets").Config
    expected = config_type.model_validate({"sets": study.sets.model_dump(), **stored})
    contexts = (
        SimpleNamespace(study=study, wildcards={"source": n}) for n in study.catalog.sources
    )
    matches = {
        context.wildcards["source"]
        for context in contexts
        if config_type.from_context(context).get_key_settings(False)
        == expected.get_key_settings(False)
    }
    told_apart_by_inputs = {"llm", "llm_hypernyms", "file"}
    assert matches == (told_apart_by_inputs if source in told_apart_by_inputs else {source})


@pytest.mark.parametrize(("use_filter", "dropped_count"), [("true", 1), ("false", 0)])
def test_a_files_dropped_targets_reach_the_report(tmp_path, use_filter, dropped_count):
    rows = parse_targets("She gave the [dog] Tylenol.", "She gave the dog [Tylenol].")
    rows.assign(substitutes=["hound", "paracetamol"]).to_csv(tmp_path / "sets.csv")
    rows[["sentence"]][:1].to_parquet(sentences := tmp_path / "sentences.parquet")
    study = load_preset(
        f"{{data_dir: {tmp_path}, roles: {{context: file}}}}",
        f"catalog: {{sources: {{file: {{path: sets.csv, filter: {use_filter}}}}}}}",
    )
    nouns, _ = run_stage("find_nouns", study, "file", tmp_path, sentences=sentences)
    path, notes = run_stage("build_sets", study, "file", tmp_path, nouns=nouns)
    assert len(pd.read_parquet(path)) == 2 - dropped_count
    record = {"rule": "build_sets", "wildcards": {"source": "file", "domain": "news"}}
    write_json(tmp_path / "provenance.json", record | notes | {"outputs": [path.name]})
    rejections = read_rejections(Results({"sets": [path]}))
    assert count_dropped_targets(rejections, "file", "news") == dropped_count
    (row,) = build_rejected_table(rejections).frame.itertuples()
    assert (row.dropped, row.examples) == ((1, "Tylenol") if dropped_count else (0, None))
