from itertools import pairwise, product

import pandas as pd
import pytest
import torch
from torch.nn import functional
from transformers.modeling_layers import GradientCheckpointingLayer

from conceptlab.conem import probes
from conceptlab.conem.classification import (
    build_concept_spans,
    score_with_concepts,
    score_with_gen_z,
)
from conceptlab.conem.embeddings import (
    ConceptTable,
    LabelPrompts,
    find_nearest_tokens,
    initialize_table,
)
from conceptlab.conem.training import build_examples, train_concepts
from conceptlab.config.conem import Concept, ConceptTraining, Probes, Recipe
from conceptlab.data.tasks import prepare_task
from conceptlab.errors import InputError
from conceptlab.report.conem import compute_chance_f1
from conceptlab.scoring.scorer import Scorer
from conceptlab.scoring.self_check import VERIFIED_MODEL_TYPES
from conceptlab.training.trainer import run_forward_backward
from helpers.configs import load_preset
from helpers.model_fixtures import ROOT, SHARED, create_tiny_model, needs_shared
from helpers.reference import assert_close, pop_gradients, score_naively, tokenize_naively

REVIEW, BAD, SO_SO = "<DOCTYPE:REVIEW>", "<SENTIMENT:BAD>", "<SENTIMENT:SO_SO>"
PROMPTS = LabelPrompts.from_entry(
    {
        "labels": ["bad", "between", "so-so"],
        "concepts": REVIEW,
        "label_concepts": [BAD, f"{BAD} {SO_SO}", SO_SO],
        "slots": ["DOCTYPE", "DOMAIN", "SENTIMENT"],
    }
)
INVENTORY = {
    REVIEW: Concept(word="the", phrase="We test the idea"),
    BAD: Concept(),
    SO_SO: Concept(),
}
TEXTS, GOLD = ["The signal fades.", f"It says {BAD} here", "We agree", "So it is"], [0, 1, 2, 2]


def create_scorer(encoder, model_type="gpt2", **settings):
    model, recipe = create_tiny_model(model_type).requires_grad_(False), Recipe(**settings)
    slots = [slot for label in PROMPTS.slots for slot in label]
    table = initialize_table(model, encoder, slots, INVENTORY, recipe, seed=0)
    return Scorer(model, 40, table), table, recipe


def run_naive_pass(model, prompt, tokens):
    embed = model.get_input_embeddings()
    inputs = torch.cat([embed(torch.tensor([0])), *prompt, embed(torch.tensor(tokens))])
    return model(inputs_embeds=inputs[None])


def score_labels_naively(model, tokenizer, table, composition="concatenation"):
    review, bad, so_so = map(table.get_embedding, (REVIEW, BAD, SO_SO))
    between = {
        "concatenation": lambda: [bad, so_so],
        "centroid": lambda: [(bad + so_so) / 2],
        "dedicated": lambda: [table.get_embedding("<SENTIMENT:BAD+SO_SO>")],
    }[composition]()
    scores = []
    for text, prompt in product(TEXTS, ([review, bad], [review, *between], [review, so_so])):
        tokens = tokenize_naively(tokenizer, f" {text}")[1:]
        logits = run_naive_pass(model, prompt, tokens).logits[0, -len(tokens) - 1 : -1]
        scores.append(-functional.cross_entropy(logits, torch.tensor(tokens), reduction="sum"))
    return torch.stack(scores).view(len(TEXTS), 3)


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "gemma"])
@pytest.mark.parametrize("composition", ["concatenation", "centroid", "dedicated"])
def test_scores_equal_separate_inputs_embeds_passes(
    tmp_path, tokenizer, encoder, model_type, composition
):
    scorer, table, _ = create_scorer(
        encoder, model_type, composition=composition, tokens_per_concept=2
    )
    expected = score_labels_naively(scorer.backend.model, tokenizer, table, composition).detach()
    table.save(tmp_path / "table")
    loaded = ConceptTable.load(tmp_path / "table", composition)
    scores = score_with_concepts(
        Scorer(scorer.backend.model, 40, loaded), encoder, loaded, PROMPTS, TEXTS
    )
    assert_close(scores.float(), expected)


@pytest.mark.parametrize(("weight", "balanced"), [(0, False), (0.5, True)])
def test_the_loss_and_its_gradient_equal_their_definition(tokenizer, encoder, weight, balanced):
    scorer, table, recipe = create_scorer(encoder, discriminative_weight=weight, balanced=balanced)
    scores, gold = score_labels_naively(scorer.backend.model, tokenizer, table), torch.tensor(GOLD)
    fractions = torch.tensor([4 / 3, 4 / 3, 2 / 3, 2 / 3] if balanced else [1.0] * 4)
    tokens = sum(len(tokenize_naively(tokenizer, f" {text}")) - 1 for text in TEXTS)
    generative = -scores[range(4), gold] @ fractions / tokens
    expected = (
        generative
        + weight * functional.cross_entropy(scores, gold, reduction="none") @ fractions / 4
    )
    expected.backward()
    gradients = pop_gradients(table)
    loss = run_forward_backward(
        scorer, build_examples(build_concept_spans(encoder, table, PROMPTS, TEXTS), GOLD, recipe)
    )
    assert_close(loss, expected.detach())
    assert_close(pop_gradients(table), gradients)


def train(encoder, **settings):
    scorer, table, recipe = create_scorer(encoder, **settings)
    before = {name: weight.clone() for name, weight in scorer.backend.model.state_dict().items()}
    batch = build_examples(build_concept_spans(encoder, table, PROMPTS, TEXTS), GOLD, recipe)
    training = ConceptTraining(epochs=25, learning_rate=0.05, weight_decay=0.1)
    train_concepts(scorer, table, batch, batch, recipe=recipe, config=training, seed=0)
    assert all(
        torch.equal(w, before[name]) for name, w in scorer.backend.model.state_dict().items()
    )
    return scorer, table


def test_training_learns_the_labels_and_leaves_the_base_bit_identical(encoder):
    scorer, table = train(encoder, discriminative_weight=1)
    assert score_with_concepts(scorer, encoder, table, PROMPTS, TEXTS).argmax(1).tolist() == GOLD


def test_the_similarity_term_moves_concepts_of_one_type(encoder):
    apart, together = (train(encoder, similarity_weight=weight)[1] for weight in (20, -20))
    assert apart.compute_similarity() < -0.5 < 0.5 < together.compute_similarity()


def test_embeddings_can_start_from_a_word_or_a_phrase(tokenizer, encoder):
    scorer, table, _ = create_scorer(encoder, initialization="word")
    assert find_nearest_tokens(table, scorer.backend.model, encoder)[REVIEW][0] == " the"
    scorer, table, _ = create_scorer(encoder, initialization="phrase")
    tokens = torch.tensor(tokenize_naively(tokenizer, " We test the idea")[1:])
    assert torch.equal(
        table.get_embedding(REVIEW), scorer.backend.model.get_input_embeddings()(tokens)
    )
    assert (
        "".join(find_nearest_tokens(table, scorer.backend.model, encoder)[REVIEW])
        == " We test the idea"
    )


def test_gen_z_pools_its_descriptions_by_log_sum_exp(tokenizer, encoder):
    model = create_tiny_model("gpt2")
    scores = score_with_gen_z(
        Scorer(model), encoder, ["A {label} {kind}:", "{label}"], "x", ["up", "down"], ["Hi"]
    )
    each = [score_naively(model, tokenizer, context, ' "Hi"') for context in ("A down x:", "down")]
    assert_close(scores[0, 1].float(), torch.stack(each).logsumexp(0).detach())


@pytest.mark.parametrize("model_type", VERIFIED_MODEL_TYPES)
@pytest.mark.parametrize(("position", "read"), [("last", 1), ("mean", 4)])
def test_probes_read_each_layers_own_output_at_the_noise_tokens(
    encoder, monkeypatch, position, read, model_type
):
    scorer, table, _ = create_scorer(encoder, model_type)
    seen, original = [], scorer.compute_layer_states
    monkeypatch.setattr(
        scorer, "compute_layer_states", lambda s, *a, **k: seen.extend(s) or original(s, *a, **k)
    )
    states = probes.compute_probe_inputs(
        scorer, encoder, table, 4, Probes(inputs_per_concept=3, position=position), 0
    )
    assert states.shape == (2, 3, 3, 64)
    layers = []
    for layer in scorer.backend.model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.register_forward_hook(lambda _layer, _inputs, output: layers.append(output))
    run_naive_pass(scorer.backend.model, [table.get_embedding(BAD)], seen[5][-4:])
    assert_close(
        states[:, table.names.index(BAD), 2], torch.cat(layers)[:, -read:].mean(1).detach()
    )


def train_alone(states, labels, sizes, epochs, batch_size, rate, momentum):
    layers = [torch.nn.Linear(*pair, dtype=states.dtype) for pair in pairwise(sizes)]
    for layer, matrix in zip(layers, probes.initialize_weights(sizes, 0), strict=True):
        layer.load_state_dict({"weight": matrix[:, :-1], "bias": matrix[:, -1]})
    probe = torch.nn.Sequential(
        *[part for layer in layers for part in (layer, torch.nn.ReLU())][:-1]
    )
    optimizer = torch.optim.SGD(probe.parameters(), lr=rate, momentum=momentum)
    for order in probes.sample_permutations(len(labels), epochs, 0):
        for batch in order.split(batch_size):
            optimizer.zero_grad()
            functional.cross_entropy(probe(states[batch]), labels[batch]).backward()
            optimizer.step()
    return probe


@pytest.mark.parametrize("hidden_units", [None, 5])
def test_a_batched_probe_equals_the_same_probe_trained_alone(hidden_units):
    torch.manual_seed(0)
    states = (torch.randn(2, 3, 14, 8) + torch.randn(2, 3, 1, 8) / 2).double()
    settings = Probes(
        epochs=[1, 3], batch_sizes=[4], learning_rates=[0.01, 0.1], hidden_units=hidden_units
    )
    sizes, labels = [8, *filter(None, [hidden_units]), 3], torch.arange(3).repeat_interleave(7)
    training, test = states[:, :, :7].flatten(1, 2), states[:, :, 7:].flatten(1, 2)

    batch = probes.ProbeBatch(
        [m.double() for m in probes.initialize_weights(sizes, 0)], 2, [(0.01, 0.5), (0.1, 0.9)]
    )
    for order in probes.sample_permutations(21, 3, 0):
        for rows in order.split(4):
            batch.step(training[:, rows], labels[rows])
    alone = train_alone(training[1], labels, sizes, 3, 4, 0.1, 0.9)
    for weights, layer in zip(batch.weights, alone[::2], strict=True):
        assert_close(weights[3], torch.column_stack([layer.weight, layer.bias]).detach(), 1e-9)

    results = list(probes.train_probes(states, "abc", settings, 0, shuffled=False))
    assert len(results) == 2 * 2 * 2 * 2
    for result in results:
        regime = (result[key] for key in ("epochs", "batch_size", "learning_rate", "momentum"))
        probe = train_alone(training[result["layer"] - 1], labels, sizes, *regime)
        right = (probe(test[result["layer"] - 1]).argmax(1) == labels).double()
        assert (result["accuracy"], result["b"]) == pytest.approx(
            (right.mean().item(), right[7:14].mean().item())
        )


def test_the_shuffled_control_stays_near_chance_where_probes_succeed():
    torch.manual_seed(0)
    states = torch.randn(4, 8, 64, 32) + torch.randn(4, 8, 1, 32)
    real, control = (
        pd.DataFrame(
            probes.train_probes(
                states, "abcdefgh", Probes(epochs=[5], batch_sizes=[16]), 0, shuffled=s
            )
        )
        for s in (False, True)
    )
    assert real.accuracy.max() > 0.95
    assert control.accuracy.mean() == pytest.approx(1 / 8, abs=0.06)


def test_chance_follows_the_label_shares():
    assert compute_chance_f1([0.2] * 5) == pytest.approx(0.2)
    assert compute_chance_f1([0.9, 0.1]) == pytest.approx((0.9 / 1.4 + 0.1 / 0.6) / 2)


def test_the_full_study_has_the_papers_inventory_and_grid():
    full = load_preset()
    assert (len(full.catalog.concepts), len(full.conem.datasets), len(full.conem.descriptions)) == (
        15,
        6,
        11,
    )
    grid = full.probes
    assert (
        len(
            [
                *product(
                    grid.noise_tokens,
                    grid.epochs,
                    grid.batch_sizes,
                    grid.learning_rates,
                    grid.momentums,
                )
            ]
        )
        == 162
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            "catalog: {datasets: {econ_news: {concepts: '<DOCTYPE:NEWZ>'}}}",
            "Did you mean '<DOCTYPE:NEWS>'",
        ),
        ("catalog: {datasets: {econ_news: {concepts: 'NEWS'}}}", "form <TYPE:CONCEPT>"),
        ("conem: {slots: [DOCTYPE, DOMAIN, SENTIMENT]}", "'ORIGIN' is unknown"),
        ("conem: {datasets: [movie_reviews]}", "held out, and no other set has"),
    ],
)
def test_an_error_in_the_inventory_is_named(change, message):
    with pytest.raises(InputError, match=message):
        load_preset(change)


@needs_shared
def test_the_configured_data_sets_read_their_real_samples():
    cpu = load_preset((ROOT / "config/cpu.yaml").read_text())
    paper = pd.read_csv(SHARED / "paper/conem_macro_f1.csv", index_col="dataset")
    for name, entry in cpu.catalog.datasets.items():
        files = {split: [SHARED / "data" / path] for split, path in entry.files.items()}
        rows, _, dropped = prepare_task(entry, files, {"validation": 60, "test": 300}, 0)
        assert set(rows[rows.split == "test"].label) == set(entry.labels)
        assert dropped.get("label outside the list", 0) == (139 if name == "general_tweets" else 0)
        assert entry.paper_f1 == paper.loc[name].dropna().to_dict()
