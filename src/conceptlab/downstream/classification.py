"""Greedy answers, matched with the labels, and the most probable label."""

from collections.abc import Sequence
from functools import partial
from itertools import product, takewhile

import pandas as pd

from conceptlab.components.spans import Tokens
from conceptlab.downstream.prompts import PromptEncoder
from conceptlab.modeling.loading import list_stop_tokens
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.decoding import DecodeRequest, decode_options
from conceptlab.scoring.scorer import Scorer

EXTRA_ANSWER_TOKENS = 4


def classify(
    scorer: Scorer, prompt_encoder: PromptEncoder, rows: Sequence[Sequence[str]]
) -> pd.DataFrame:
    """Return each row's greedy `answer`, `prediction` and `most_probable` label.

    `prediction` is the label that the answer equals, or None. An answer ends at any stop token of
    the model, and a label is scored with its most probable one.
    """
    labels, model, tokenizer = (
        prompt_encoder.labels,
        scorer.backend.model,
        prompt_encoder.encoder.tokenizer,
    )
    vocabulary_size = model.config.get_text_config(decoder=True).vocab_size
    declared = list_stop_tokens(model.generation_config.eos_token_id, tokenizer)
    stop_tokens = [
        token
        for token in dict.fromkeys([*declared, prompt_encoder.eos])
        if 0 <= token < vocabulary_size
    ]
    options = list(product(labels, stop_tokens))
    requests = [
        DecodeRequest(prompt, [prompt_encoder.build_response_span(prompt, *o) for o in options])
        for prompt in prompt_encoder.encode_prompts(rows)
    ]
    limit = prompt_encoder.max_label_tokens + EXTRA_ANSWER_TOKENS
    decode_answer = partial(_decode_first_line, prompt_encoder.encoder, stop_tokens)
    results = decode_options(scorer, requests, limit, lambda path: decode_answer(path)[1])
    answers = [decode_answer(result.greedy_tokens)[0] for result in results]
    log_probs = [[span_score.log_prob for span_score in each.scores] for each in results]
    labels_by_answer = {label.strip().lower(): label for label in labels}
    return pd.DataFrame(
        {
            "answer": answers,
            "prediction": [labels_by_answer.get(text.lower()) for text in answers],
            "most_probable": [options[scores.index(max(scores))][0] for scores in log_probs],
        }
    )


def _decode_first_line(
    encoder: Encoder, stop_tokens: Sequence[int], path: Tokens
) -> tuple[str, bool]:
    """Return the first line of the decoded `path`, and whether it is complete."""
    tokens = list(takewhile(lambda token: token not in stop_tokens, path))
    line, newline, _ = encoder.decode(tokens).lstrip().partition("\n")
    return line.strip(), len(tokens) < len(path) or bool(newline)
