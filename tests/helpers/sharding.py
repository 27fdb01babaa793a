"""A study on one rank and on two, and the comparison of their results."""

import pandas as pd
import torch
from safetensors.torch import load_file

from helpers.adapters import compute_relative_error
from helpers.studies import ONE_MODEL, Checkout

# A small budget gives each step several packs, and the ranks unequal numbers of them.
TWO_RANKS = {"compute": {"gpus_per_job": 2, "token_budget": 48}}


def assert_same_results(actual, expected):
    paths = [p for p in expected.results.rglob("*") if p.suffix in (".safetensors", ".csv")]
    for path in paths:
        other = actual.results / path.relative_to(expected.results)
        if path.suffix == ".csv":
            pd.testing.assert_frame_equal(*map(pd.read_csv, (other, path)), rtol=1e-2, atol=1e-3)
        else:
            # AdamW amplifies the rounding of a gradient near zero, so single weights may differ.
            tensors = [load_file(each).values() for each in (other, path)]
            weights = (torch.cat([tensor.flatten() for tensor in each]) for each in tensors)
            assert compute_relative_error(*weights) < 2e-4
    assert paths


def create_pair(tmp_path, model_directory, **changes):
    options = {"learning_rate": 1e-3, "optimizer": "adamw"}
    changes = {"fine_tuning": options, "post_training": options, **ONE_MODEL, **changes}
    single = Checkout(tmp_path / "one", model_directory, **changes)
    return single, Checkout(tmp_path / "two", model_directory, **changes, **TWO_RANKS)
