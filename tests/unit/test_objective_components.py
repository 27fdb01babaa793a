"""A user's objective, its settings, and weights on members."""

import copy
import json
import subprocess
import sys
from textwrap import dedent

import pandas as pd
import pytest
from jsonschema import Draft202012Validator

from conceptlab.components.loading import bind_settings
from conceptlab.components.reference import OBJECTIVE
from conceptlab.config.schema import render_schema
from conceptlab.config.sweep import expand_sweep
from conceptlab.config.training import PostTraining, Variant
from conceptlab.errors import InputError
from conceptlab.modeling.encoded_text import TrainingSet
from conceptlab.modeling.sentences import Sentence, Target, attach_sets
from conceptlab.report.model_card import render_model_card
from conceptlab.scoring.scorer import Scorer
from conceptlab.training.examples import build_examples
from conceptlab.training.post_training import post_train
from conceptlab.training.term_checks import check_terms
from conceptlab.training.trainer import run_forward_backward
from helpers.configs import load_preset
from helpers.model_fixtures import ROOT, create_tiny_model
from helpers.reference import assert_close, pop_gradients, score_naively
from helpers.sentences import SENTENCES

MARGIN = f"{ROOT}/examples/components/objective.py:build_margin_terms"
TEXT = "My dog saw a cat"
WEIGHTED = Sentence(TEXT, [Target(3, 6, ["old hound", "pup"], [5, 3, 0]), Target(13, 16, ["lion"])])


def compute_summed_loss(model, encoder, sentence, **variant):
    (example,) = build_examples(encoder, [sentence], Variant(**variant))
    return run_forward_backward(Scorer(model), [example]) * example.token_count


def assert_naive_loss(model, encoder, expected, **variant):
    expected.backward()
    gradients = pop_gradients(model) / (len(encoder.encode_texts([TEXT])[0]) - 1)
    assert_close(compute_summed_loss(model, encoder, WEIGHTED, **variant), expected.detach(), 1e-4)
    assert_close(pop_gradients(model), gradients, 1e-4)


def score_members(model, tokenizer):
    sets = {"My": ["dog", "old hound", "pup"], "My dog saw a": ["cat", "lion"]}
    return [score_naively(model, tokenizer, c, f" {w}") for c, words in sets.items() for w in words]


def write_objective(directory, expression):
    code = f"""\
        from conceptlab import DistributionTerm, Span, Term
        def build(text):
            return {expression}
    """
    (directory / "idea.py").write_text(dedent(code))
    return f"{directory}/idea.py:build"


def test_example_objective_equals_its_definition(tokenizer, encoder):
    model = create_tiny_model()
    dog, hound, pup, cat, lion = score_members(model, tokenizer)
    gaps = [dog.detach() - hound, dog.detach() - pup, cat.detach() - lion]
    hinge = sum((gap - 2).relu() for gap in gaps)
    assert hinge > 0
    expected = hinge - score_naively(model, tokenizer, "", TEXT)
    assert_naive_loss(model, encoder, expected, objective=MARGIN, margin="2")


def test_concept_loss_takes_the_weighted_mean(tokenizer, encoder):
    model = create_tiny_model()
    dog, hound, _, cat, lion = score_members(model, tokenizer)
    concept = (5 * dog + 3 * hound) / 8 + (cat + lion) / 2
    expected = -score_naively(model, tokenizer, "", TEXT) - 0.4 * (concept - dog - cat)
    assert_naive_loss(model, encoder, expected, objective="concept_loss", concept_weight=0.4)


def test_augment_weights_its_copies(tokenizer, encoder):
    model = create_tiny_model()
    copies = {TEXT: 3 * 5 / 8 + 1, "My old hound saw a cat": 3 * 3 / 8, "My dog saw a lion": 1}
    expected = -sum(w * score_naively(model, tokenizer, "", t) for t, w in copies.items()) / 5
    assert_naive_loss(model, encoder, expected, objective="augment")


def test_log_sum_refuses_unequal_weights(encoder):
    with pytest.raises(InputError, match="takes no weights"):
        build_examples(encoder, [WEIGHTED], Variant(objective="concept_loss", kind="log_sum"))


@pytest.mark.parametrize("objective", OBJECTIVE.list_built_in_names())
def test_built_in_terms_are_valid_and_equal_weights_change_nothing(encoder, objective):
    weighted = [
        Sentence(text, [t._replace(weights=[0.3] * (len(t.substitutes) + 1)) for t in targets])
        for text, targets in SENTENCES
    ]
    examples = build_examples(encoder, SENTENCES, Variant(objective=objective))
    assert build_examples(encoder, weighted, Variant(objective=objective)) == examples
    for example in examples:
        assert check_terms(example.terms, objective, len(encoder.tokenizer)) == example.terms


def test_weights_are_read_from_a_sets_table(tmp_path):
    rows = pd.DataFrame({"domain": "d", "sentence": [TEXT]})
    columns = {"start": [13, 3], "end": [16, 6], "weights": [None, [5.0, 3.0, 0.0]]}
    sets = pd.DataFrame(columns | {"members": [["cat", "lion"], ["dog", "old hound", "pup"]]})
    rows.merge(sets, "cross").to_parquet(tmp_path / "sets.parquet")
    assert attach_sets(rows, [pd.read_parquet(tmp_path / "sets.parquet")]) == [WEIGHTED]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("None", "a result of None; expected a list of Term"),
        ("Term([text.span])", "expected a list of Term"),
        ("[text.span]", "expected a Term or DistributionTerm"),
        ("[Term(text.span)]", "expected a list of spans"),
        ("[Term(['dog'])]", "a span of 'dog'"),
        ("[Term([Span(text.span.tokens, 0)])]", "1 <= start"),
        ("[Term([Span((1, 10**6), 1)])]", "token ids in range"),
        ("[Term([Span((1, -1), 1)])]", "token ids in range"),
        ("[Term([text.span], sum)]", "expected a finite number"),
        ("[Term([text.span], pool='mean')]", "expected a function"),
        ("[Term([text.span], pool=lambda s: s)]", r"returned shape \(1,\); .* a scalar"),
        ("[Term([text.span], pool=lambda s: 1.0)]", "returned 1.0; expected a tensor"),
        ("[Term([text.span], pool=lambda s: s[5])]", "idea.py, line 3, .* IndexError"),
        ("[DistributionTerm(text.span, lambda p: p.log_probs.mean())]", "for each position"),
    ],
)
def test_invalid_result_names_its_cause(tmp_path, encoder, expression, message):
    objective = write_objective(tmp_path, expression)
    with pytest.raises(InputError, match=message):
        compute_summed_loss(create_tiny_model(), encoder, WEIGHTED, objective=objective)


def test_negatives_depend_on_the_seed_and_come_from_the_training_split(encoder):
    def sample_words(seed, sentences):
        text = TrainingSet(encoder, SENTENCES, seed).encode_sentences(sentences)[-1]
        return text.random.choices(text.training_set.words, k=50)

    words = sample_words(0, [WEIGHTED])
    assert words == sample_words(0, [*SENTENCES, WEIGHTED]) != sample_words(1, [WEIGHTED])
    assert set(words) == {"method", "error", "Accuracy", "text", "signal"}
    target = TrainingSet(encoder, [WEIGHTED]).texts[0].targets[0]
    assert target.encode_words(target.words) == target.spans


def test_frozen_base_is_loaded_for_full_weights(tmp_path, encoder):
    loss = "lambda p: (p.log_probs - p.base_log_probs).square().mean(1)"
    terms = f"[Term([text.span], 0), DistributionTerm(text.span, {loss}, uses_base=True)]"
    model = create_tiny_model()
    base = copy.deepcopy(model).requires_grad_(False)
    model.lm_head.weight.data *= 2
    curve = post_train(
        Scorer(model),
        encoder,
        SENTENCES,
        [WEIGHTED],
        variant=Variant(objective=write_objective(tmp_path, terms)),
        config=PostTraining(epochs=5, learning_rate=1e-3),
        seed=0,
        load_frozen_base=lambda: Scorer(base),
    )
    assert 0 < curve[-1]["train_loss"] < curve[0]["train_loss"]


def test_config_with_a_missing_file_loads_and_sweeps_a_setting():
    study = load_preset(
        "variants: [ntp, mine]",
        "catalog: {variants: {mine: {objective: 'missing.py:build', copy: 1}}}",
        "sweep: {catalog.variants.mine.margin: [1, 2]}",
    )
    variants = [point.study.resolve_variant("mine") for point in expand_sweep(study).values()]
    assert [each.settings for each in variants] == [{"copy": 1, "margin": n} for n in (1, 2)]


def test_unknown_setting_names_the_nearest():
    variant = Variant(objective=MARGIN, margn=2)
    with pytest.raises(InputError, match="Did you mean 'margin'"):
        bind_settings(variant.component, variant.settings)


@pytest.mark.parametrize("objective", ["ntp", "augment", "concept_loss"])
def test_format_2_variant_has_the_current_key_settings(objective):
    stored = {"kind": "mean_log", "mass_threshold": None, "concept_weight": 1.0}
    variant = Variant(objective=objective, other_tokens=True, **stored)
    assert variant.get_key_settings() == {"objective": objective, "source": None}


def test_model_card_describes_the_objective_by_its_docstring():
    variant = Variant(objective=MARGIN, margin=2)
    provenance = {
        "model": {"name": "base", "revision": "main"},
        "packages": {"conceptlab": "0"},
        "wildcards": {"variant": "mine"},
        "variant_description": variant.describe(),
        "settings": {
            "identity": {"variant": "mine", "train_domain": "news", "seed": 0},
            "quantization": "none",
            "variant": {"objective": "missing.py:build"},
        },
    }
    card = render_model_card(provenance, None, is_adapter=True)
    assert "Keeps each substitute within" in card
    assert "margin=2" in card


def test_objectives_load_no_heavy_library():
    code = (
        "import sys; from conceptlab import DistributionTerm, EncodedText, Term;"
        "from conceptlab.config.training import Variant; Variant(objective='concept_loss');"
        "sys.exit(bool({'torch', 'pandas'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("variant", "is_valid"),
    [
        ({"objective": "concept_loss", "source": "context", "kind": "log_sum"}, True),
        ({"objective": "idea.py:build", "margin": 2}, True),
        ({"objective": "concept_loss", "concept_weight": 2}, False),
        ({"objective": "concept_loss", "margin": 2}, False),
        ({"objective": "ntp", "kind": "log_sum"}, False),
    ],
)
def test_schema_checks_the_settings_of_built_in_objectives(variant, is_valid):
    validator = Draft202012Validator(json.loads(render_schema()))
    assert validator.is_valid({"catalog": {"variants": {"mine": variant}}}) == is_valid
