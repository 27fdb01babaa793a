"""The input and output files of CONEM's classification stages."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch

from conceptlab.conem.classification import build_predictions
from conceptlab.execution.job import Job
from conceptlab.files import write_json
from conceptlab.statistics.classification import compute_macro_f1


def read_test_rows(job: Job) -> pd.DataFrame:
    return pd.read_parquet(job.get_input("rows"), filters=[("split", "==", "test")])


def write_classification(
    job: Job,
    identity: dict[str, str],
    rows: pd.DataFrame,
    labels: Sequence[str],
    scores: torch.Tensor,
    **notes: Any,
) -> None:
    predictions = build_predictions(rows, labels, scores)
    job.write_rows("predictions", predictions, identity)
    metrics = {
        "n": len(rows),
        "macro_f1": compute_macro_f1(predictions.label, predictions.prediction),
        "accuracy": float((predictions.label == predictions.prediction).mean()),
        "labels": labels,
        "label_shares": [float((rows.label == label).mean()) for label in labels],
    }
    write_json(job.get_output("metrics"), identity | notes | metrics)
