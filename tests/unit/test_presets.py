"""What a config inherits, and how a sweep expands."""

import pytest

from conceptlab.config.report import describe_settings
from conceptlab.config.sweep import expand_sweep
from conceptlab.errors import InputError
from helpers.configs import load_preset

OWN = "{model: {name: mine}, domains: [notes], catalog: {corpora: {notes: {files: a.txt}}}}"


def test_a_study_of_ones_own_corpora_inherits_no_part_of_the_papers():
    study = load_preset(OWN)
    assert (study.parts, study.quantization, study.tasks) == (["ncp"], "none", [])
    assert study.variants == ["ntp", "augment_dictionary", "loss_dictionary"]
    assert not (study.next_word_prompts or study.evidence.sentence_similarity)
    assert load_preset(OWN, "variants: [ntp, loss_random]").ranked_sources == ["wordnet"]
    assert len(load_preset(OWN, "roles: {context: rerank}").variants) == 5


@pytest.mark.parametrize(
    "change",
    [
        "seeds: [0, 1]",
        "domains: [news]",
        "model: {name: other}",
        "{domains: [youtube, arxiv, news, notes], catalog: {corpora: {notes: {files: a.txt}}}}",
    ],
)
def test_a_change_to_the_papers_study_keeps_the_rest_of_it(change):
    study, fields = load_preset(change), {"parts", "quantization", "tasks", "variants", "roles"}
    assert study.model_dump(include=fields) == load_preset().model_dump(include=fields)


def test_a_task_with_a_built_in_name_inherits_no_label_codes():
    entry = "{files: {train: a.csv}, columns: [text], label_column: y, labels: [ham, spam]}"
    assert (
        load_preset(f"catalog: {{tasks: {{spam: {entry}}}}}").catalog.tasks["spam"].values is None
    )


def test_a_points_name_depends_on_its_own_values_alone():
    points = expand_sweep(load_preset("sweep: {post_training: {learning_rate: [1e-3, 0.01]}}"))
    assert [*points] == ["learning_rate-0.001", "learning_rate-0.01"]
    assert points["learning_rate-0.001"].study.post_training.learning_rate == 0.001
    models = expand_sweep(load_preset("sweep: {model.name: [a/m, b/m], sets.max_members: [2, 3]}"))
    assert len(models) == 4


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("post_training.learning_rat: [1]", "Did you mean 'learning_rate'"),
        ("training.rate: [1]", "not a section"),
        ("sets.max_members: [0]", "greater than 0"),
        ("post_training.learning_rate: [1e-3, 0.001]", "listed twice"),
        ("roles.context: [wordnet]", "changes which jobs exist"),
        ("compute.threads: [1, 2]", "changes no result"),
        (f"data_seed: {[*range(65)]}", "over 64 points"),
    ],
)
def test_a_bad_sweep_names_its_cause(sweep, message):
    with pytest.raises(InputError, match=message):
        expand_sweep(load_preset(f"sweep: {{{sweep}}}"))


def test_the_shown_settings_have_no_credentials():
    source = "{backend: openai, base_url: 'https://me:s3cret@host/v1?key=s3cret'}"
    settings = describe_settings(load_preset(f"catalog: {{sources: {{llm: {source}}}}}"))
    assert settings["catalog"]["sources"]["llm"]["base_url"] == "https://host/v1"
