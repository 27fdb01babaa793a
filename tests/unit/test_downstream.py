import pandas as pd
import pytest
import torch

from conceptlab.config.training import FineTuning, Lora
from conceptlab.downstream.fine_tuning import fine_tune
from conceptlab.downstream.prompts import PromptEncoder, PromptTemplate
from conceptlab.modeling.loading import load_model, load_tokenizer
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer
from conceptlab.statistics.classification import summarize_predictions
from helpers.model_fixtures import add_peft_lora, create_tiny_model
from helpers.reference import score_naively, tokenize_naively
from helpers.tasks import LABELS, ROWS, TEMPLATE, assert_equal_to_generate


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_answers_equal_plain_generate_untuned_half_tuned_and_tuned(tokenizer, encoder, model_type):
    model, valid = add_peft_lora(create_tiny_model(model_type), Lora(), seed=0), []
    for steps in (0, 8, 30):
        if steps:
            settings = FineTuning(steps=steps, learning_rate=1e-2, optimizer="adamw")
            fine_tune(
                Scorer(model), PromptEncoder(encoder, TEMPLATE), ROWS, config=settings, seed=0
            )
        answers = assert_equal_to_generate(model, tokenizer, list(ROWS.texts[64:]))
        valid.append(answers.prediction.notna().mean())
    assert valid[0] == 0
    assert valid[-1] > 0.8


def test_a_pretrained_model_matches_its_own_forward_pass_and_generate():
    name = "HuggingFaceTB/SmolLM2-135M"
    model, tokenizer = load_model(name), load_tokenizer(name)
    assert model.dtype == torch.float32
    rows = list(ROWS.texts[:2])
    answers = assert_equal_to_generate(model, tokenizer, rows)
    prompt_encoder = PromptEncoder(Encoder(tokenizer), TEMPLATE)
    prompt = prompt_encoder.render_prompts(rows)[0]
    with torch.no_grad():
        scores = {
            n: score_naively(model, tokenizer, prompt, n + tokenizer.eos_token) for n in LABELS
        }
    assert answers.most_probable[0] == max(scores, key=scores.get)
    span = prompt_encoder.build_response_span(prompt_encoder.encode_prompts(rows)[0], LABELS[2])
    assert Scorer(model).score_spans([span])[0].log_prob == pytest.approx(
        scores[LABELS[2]].item(), abs=1e-3
    )


def test_the_loss_covers_the_label_and_eos_even_when_the_input_is_cut(tokenizer, encoder):
    prompt_encoder = PromptEncoder(
        encoder, PromptTemplate("Do it.", ["premise", "hypothesis"], LABELS, 10)
    )
    row = ["the signal fades " * 500, "it stays"]
    (text,), (prompt,) = prompt_encoder.render_prompts([row]), prompt_encoder.encode_prompts([row])
    assert text.endswith("\nHypothesis: it stays\n\n### Response:\n")
    assert text.count("signal") < 5
    span = prompt_encoder.build_response_span(prompt, "positive news")
    assert list(span.tokens) == [
        *tokenize_naively(tokenizer, text + "positive news"),
        tokenizer.eos_token_id,
    ]
    assert tokenizer.decode(span.tokens[span.start :]) == "positive news</s>"


def test_the_defaults_are_those_of_appendix_b():
    s = FineTuning()
    assert (s.lora.rank, s.lora.alpha, s.optimizer) == (16, 16, "adamw_8bit")
    assert (s.learning_rate, s.schedule) == (2e-4, "linear")
    assert (s.batch_size, s.steps, s.validate_every) == (2 * 4, 100, 20)


def test_metrics_count_an_invalid_answer_as_a_miss():
    predictions = pd.DataFrame(
        {
            "texts": [["x"]] * 4,
            "label": ["a", "a", "a", "b"],
            "answer": ["a", "b", "?", "b"],
            "prediction": ["a", "b", None, "b"],
            "most_probable": ["a", "b", "a", "b"],
        }
    )
    metrics = summarize_predictions(predictions)
    assert metrics["macro_f1"] == pytest.approx((2 / 4 + 2 / 3) / 2)
    assert (metrics["accuracy"], metrics["most_probable_accuracy"]) == (0.5, 0.75)
    assert (metrics["invalid_share"], metrics["majority_rate"], metrics["n"]) == (0.25, 0.75, 4)
