"""Classification metrics."""

from typing import Any

import pandas as pd
from sklearn.metrics import f1_score

SAMPLES = 10


def compute_macro_f1(truth: pd.Series[Any], predicted: pd.Series[Any]) -> float:
    """Return the mean F1 of the labels that occur or are predicted. None is a false negative."""
    labels = sorted({*truth, *predicted.dropna()})
    return float(f1_score(truth, predicted.fillna(""), labels=labels, average="macro"))


def summarize_predictions(predictions: pd.DataFrame) -> dict[str, Any]:
    truth = predictions.label
    return {
        "n": len(predictions),
        "accuracy": float((predictions.prediction == truth).mean()),
        "macro_f1": compute_macro_f1(truth, predictions.prediction),
        "most_probable_accuracy": float((predictions.most_probable == truth).mean()),
        "invalid_share": float(predictions.prediction.isna().mean()),
        "majority_rate": float(truth.value_counts().max() / len(truth)),
        "samples": [
            {"input": "\n".join(row["texts"]), "label": row["label"], "answer": row["answer"]}
            for row in predictions.head(SAMPLES).to_dict("records")
        ],
    }
