"""Sentences with their targets marked in brackets."""

import re

import pandas as pd

from conceptlab.modeling.sentences import Sentence, Target


def parse_targets(*marked):
    """From sentences such as "My [dog] barks"."""
    rows = [(re.sub(r"[\[\]]", "", text), text.index("["), text.index("]") - 1) for text in marked]
    return pd.DataFrame(rows, columns=["sentence", "start", "end"])


def parse_sentence(text, /, **sets):
    targets = [Target(text.index(w), text.index(w) + len(w), words) for w, words in sets.items()]
    return Sentence(text, targets)


SENTENCES = [
    parse_sentence(
        "We propose a method that reduces the error.",
        method=["way", "modus operandi"],
        error=["error"],
    ),
    parse_sentence("Accuracy improves with more text", Accuracy=["Exactness"], text=[]),
    parse_sentence('The "signal" fades.', signal=["sign", "signal tone"]),
    parse_sentence("It fades slowly."),
]
