"""Tables 2 and 4 of Iyer et al., arXiv 2601.11791, under this project's names."""

from pathlib import Path

import pandas as pd

NOT_COMPARABLE = (
    "The paper's perplexities are not comparable with ours: its code scores padding, skips "
    "multi-token synonyms and trains all weights, on other text."
)
OTHER_SETUP = "The paper's figures are for Llama-3-8B on its own data, and are not comparable."


def read_published_perplexities() -> pd.DataFrame:
    """Return `published_*` columns by `eval_domain`, `train_domain` and `variant`."""
    table = (
        _read_table()
        .dropna(subset="eval_domain")
        .set_index(["eval_domain", "train_domain", "variant"])
    )
    return table[["ntp_ppl", "ncp_ppl", "paper_ratio"]].add_prefix("published_").reset_index()


def read_published_accuracies() -> pd.DataFrame:
    """Return a column per task, by `variant` and `domain`."""
    table = _read_table()
    table = table[table.eval_domain.isna()].dropna(axis=1, how="all")
    return table.rename(columns={"train_domain": "domain"}).fillna({"domain": ""})


def _read_table() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_suffix(".csv"))
