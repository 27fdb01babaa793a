"""Greedy answers, matched with the labels, and the most probable label."""

from collections.abc import Sequence

import pandas as pd

from conceptlab.downstream.prompts import PromptEncoder
from conceptlab.scoring.decoding import DecodeRequest, decode_options
from conceptlab.scoring.prefix_tree import Tokens
from conceptlab.scoring.scorer import Scorer

EXTRA_ANSWER_TOKENS = 4


def classify(
    scorer: Scorer, prompt_encoder: PromptEncoder, rows: Sequence[Sequence[str]]
) -> pd.DataFrame:
    """Return each row's greedy `answer`, `prediction` and `most_probable` label.

    `prediction` is the label that the answer equals, or None.
    """
    labels = prompt_encoder.labels
    questions = [
        DecodeRequest(
            prompt, [prompt_encoder.build_response_span(prompt, label) for label in labels]
        )
        for prompt in prompt_encoder.encode_prompts(rows)
    ]
    limit = prompt_encoder.max_label_tokens + EXTRA_ANSWER_TOKENS
    results = decode_options(
        scorer, questions, limit, lambda path: _decode_first_line(prompt_encoder, path)[1]
    )
    answers = [_decode_first_line(prompt_encoder, each.greedy_tokens)[0] for each in results]
    log_probs = [[span_score.log_prob for span_score in each.scores] for each in results]
    labels_by_answer = {label.strip().lower(): label for label in labels}
    return pd.DataFrame(
        {
            "answer": answers,
            "prediction": [labels_by_answer.get(text.lower()) for text in answers],
            "most_probable": [labels[scores.index(max(scores))] for scores in log_probs],
        }
    )


def _decode_first_line(prompt_encoder: PromptEncoder, path: Tokens) -> tuple[str, bool]:
    """Return the first line of the decoded `path`, and whether it is complete."""
    stopped = prompt_encoder.eos in path
    text = prompt_encoder.encoder.decode(
        list(path[: path.index(prompt_encoder.eos)] if stopped else path)
    )
    line, newline, _ = text.lstrip().partition("\n")
    return line.strip(), stopped or bool(newline)
