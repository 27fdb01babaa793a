"""How well WordNet's candidates can stand in for a target, by a small model's probabilities."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, log_softmax
from wordfreq import zipf_frequency

from conceptlab.concepts.sets import build_slots
from conceptlab.languages.english import lexicon
from conceptlab.languages.english.offensive import list_common_names
from conceptlab.languages.slot import Slot
from conceptlab.modeling.tokenization import Encoder
from conceptlab.scoring.scorer import Scorer

MAX_CANDIDATES = 40
WORDS_BEFORE, WORDS_AFTER = 25, 3
HYPERNYM_WEIGHT = 0.5
THESAURUS = (
    "Thesaurus\nhouse: home, dwelling, residence\nmistake: error, fault, blunder\n"
    "journey: trip, voyage, expedition\n"
)
# A logistic regression, fitted to the nouns of SWORDS dev (Lee et al. 2021) with SmolLM2-135M.
WEIGHTS = {"in_place": 0.055, "as_aside": 0.191, "as_entry": 0.315, "sense": 0.095, "zipf": -0.369}
INTERCEPT = 5.289


def rank_candidates(scorer: Scorer, encoder: Encoder, targets: pd.DataFrame) -> pd.DataFrame:
    """Return one row per candidate: `sentence`, `start`, `candidate`, its features and `score`."""
    targets = targets.drop_duplicates(["sentence", "start"])
    rows, pairs = [], []
    spans = zip(targets.sentence, targets.start, targets.end, strict=True)
    for (sentence, start, end), slot in zip(spans, build_slots(targets), strict=True):
        before, after = _get_context(sentence, start, end)
        for name, fraction in _list_candidates(slot):
            inflected = slot.inflect_candidate(name)
            rows.append((sentence, start, end, name, np.log(fraction), zipf_frequency(name, "en")))
            pairs += [
                (before, f"{inflected}{after}"),
                (f"{before}{slot.word} (or", f" {inflected})"),
                (f"{THESAURUS}{slot.lemma}:", f" {name},"),
            ]
    table = pd.DataFrame(rows, columns=["sentence", "start", "end", "candidate", "sense", "zipf"])
    log_probs = [
        span_score.log_prob
        for span_score in scorer.score_spans(encoder.encode_continuations(pairs))
    ]
    table[["in_place", "as_aside", "as_entry"]] = np.reshape(log_probs, (-1, 3))
    # How likely the words after a target are says nothing about its candidates.
    table["in_place"] = table.groupby(["sentence", "start"]).in_place.transform(log_softmax)
    logits = table[list(WEIGHTS)].to_numpy(float) @ list(WEIGHTS.values()) + INTERCEPT
    return table.assign(score=expit(logits))


def _get_context(sentence: str, start: int, end: int) -> tuple[str, str]:
    before = re.sub(r"\s+", " ", sentence[:start]).lstrip().split(" ")[-WORDS_BEFORE - 1 :]
    after = re.sub(r"\s+", " ", sentence[end:]).rstrip().split(" ")[: WORDS_AFTER + 1]
    return " ".join(before), " ".join(after)


def _list_candidates(slot: Slot) -> list[tuple[str, float]]:
    """Return the valid candidates, each with the frequency-weighted fraction of its senses."""
    use_counts = {
        sense: 1 + _count_uses(sense, slot.lemma)
        for sense in lexicon.get_senses(slot.lemma, slot.pos)
    }
    fractions: dict[str, float] = defaultdict(float)
    for sense, count in use_counts.items():
        related = sorted(sense.hypernyms() + sense.similar_tos())
        for synset, weight in [(sense, 1.0), *((each, HYPERNYM_WEIGHT) for each in related)]:
            for name in filter(slot.inflect_candidate, list_common_names(synset)):
                fractions[name.replace("_", " ")] += weight * count / sum(use_counts.values())
    return sorted(fractions.items(), key=lambda item: -item[1])[:MAX_CANDIDATES]


def _count_uses(sense: Any, lemma: str) -> int:
    return sum(each.count() for each in sense.lemmas() if each.name() == lemma.replace(" ", "_"))
