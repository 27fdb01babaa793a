"""The baseline without a language model: logistic regression on TF-IDF."""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from conceptlab.errors import InputError


def score_with_tfidf(
    training_texts: Sequence[str],
    training_labels: Sequence[str],
    labels: Sequence[str],
    texts: Sequence[str],
) -> np.ndarray:
    """Return [texts, labels] probabilities, with uniform priors as in generative classification."""
    unseen = [label for label in labels if label not in training_labels]
    if unseen:
        raise InputError(f"TF-IDF has no training row with the label {unseen[0]!r}.")
    classifier = make_pipeline(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        LogisticRegression(C=10, class_weight="balanced", max_iter=1000),
    )
    classifier.fit(training_texts, [labels.index(label) for label in training_labels])
    return classifier.predict_proba(texts)
