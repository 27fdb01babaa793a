"""A classification task, and `generate` as the reference for its answers."""

import pandas as pd
import torch

from conceptlab.downstream.classification import classify
from conceptlab.downstream.prompts import PromptEncoder, PromptTemplate
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer
from helpers.model_fixtures import ROOT
from helpers.reference import tokenize_naively

LABELS = ["negative", "positive", "positive news"]  # one label begins another
TEMPLATE = PromptTemplate("Answer with one of: {labels}.", ["text"], LABELS, 64)
REVIEWS = pd.read_csv(ROOT / "examples/tasks/reviews.csv")
ROWS = pd.DataFrame({"texts": [[text] for text in REVIEWS.text], "label": REVIEWS.label})
ROWS["split"] = ["train"] * 60 + ["validation"] * 4 + ["test"] * 16


def generate_answer(model, tokenizer, prompt):
    longest = max(len(tokenize_naively(tokenizer, label)) - 1 for label in LABELS)
    ids = torch.tensor([tokenize_naively(tokenizer, prompt)], device=model.device)
    eos = tokenizer.eos_token_id
    options = {"do_sample": False, "eos_token_id": eos, "pad_token_id": eos}
    output = model.generate(
        input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=longest + 4, **options
    )
    new = [token for token in output[0, ids.shape[1] :].tolist() if token != eos]
    return tokenizer.decode(new).strip().split("\n")[0].strip()


def assert_equal_to_generate(model, tokenizer, rows, scorer=None):
    prompt_encoder = PromptEncoder(Encoder(tokenizer), TEMPLATE)
    answers = classify(scorer or Scorer(model, 300), prompt_encoder, rows)
    expected = [
        generate_answer(model, tokenizer, prompt) for prompt in prompt_encoder.render_prompts(rows)
    ]
    assert list(answers.answer) == expected
    assert list(answers.prediction.fillna("")) == [
        a.lower() * (a.lower() in LABELS) for a in expected
    ]
    return answers
