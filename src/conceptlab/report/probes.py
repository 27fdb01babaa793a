"""The CONEM paper's Figure 2, and how the probes' settings go with their accuracy."""

import pandas as pd

from conceptlab.report.results import Plan, Results
from conceptlab.report.table import Table

HYPERPARAMETERS = ["noise_tokens", "epochs", "batch_size", "learning_rate", "momentum", "layer"]


def average_by_layer(results: Results) -> pd.DataFrame:
    """Return the mean accuracy over all regimes, by concept (rows) and layer (columns)."""
    probes, control = results.read_rows("probes"), results.read_rows("control_probes")
    if probes.empty:
        return pd.DataFrame()
    concepts = [column for column in probes if column.startswith("<")]
    means = (
        probes.groupby("layer")[[*concepts, "accuracy"]].mean().rename(columns={"accuracy": "All"})
    )
    means["Shuffled labels"] = control.groupby("layer").accuracy.mean()
    means["Chance"] = 1 / len(concepts)
    return means.T


def build_tables(plan: Plan, results: Results) -> list[Table]:
    probes = results.read_rows("probes").reindex(columns=[*HYPERPARAMETERS, "accuracy"])
    varied = [
        name
        for name in HYPERPARAMETERS
        if min(probes[name].nunique(), probes.accuracy.nunique()) > 1
    ]
    correlations = [(name, probes[name].corr(probes.accuracy)) for name in varied]
    return [
        Table(
            "probes",
            "Probe accuracy by layer (the CONEM paper's Figure 2)",
            f"Means over the training regimes of {len(probes):,} probes. A concept's row counts "
            "the test inputs that began with it. The control's probes learn from permuted labels.",
            average_by_layer(results).add_prefix("layer_").rename_axis("concept").reset_index(),
        ),
        Table(
            "probe_correlations",
            "Probe settings and accuracy",
            "Pearson's r between each setting that varies and the accuracy, over all probes.",
            pd.DataFrame(correlations, columns=["setting", "r"]),
        ),
    ]
