"""The verdict on an external model that serves several seeds."""

from dataclasses import replace

import numpy as np
import pytest

from conceptlab.config.training import Variant
from conceptlab.report import verdict
from conceptlab.report.comparison import RUNS_DIFFER, compare_variants
from conceptlab.report.power import build_power_table
from helpers.simulation import VARIANTS, SimulatedResults, build_plan

SEED_COUNT = 3
PLAN = replace(
    build_plan(SEED_COUNT, metrics=["in_domain_perplexity"]),
    variants=VARIANTS | {"loss": Variant(adapter="theirs")},
)


def compare_external(digests):
    results = SimulatedResults(np.random.default_rng(0), SEED_COUNT, effect=1.5)
    results.provenance_records = [
        {
            "settings": {"identity": {"train_domain": domain, "variant": "loss", "seed": seed}},
            "inputs": {f"adapters/{domain}/loss/seed{seed}/adapter_model.safetensors": digest},
        }
        for domain in "ab"
        for seed, digest in enumerate(digests)
    ]
    comparisons = compare_variants(PLAN, {"": results})
    return next(c for c in comparisons if c.variant == "loss")


@pytest.mark.parametrize("digests", ["aaa", "aba"])
def test_shared_model_counts_as_one_run(digests):
    independent, shared = compare_external("abc"), compare_external(digests)
    assert (independent.verdict, shared.verdict) == ("better", RUNS_DIFFER)
    assert shared.margin > independent.margin
    changes = shared.measurements[0].terms.by_seed - shared.measurements[1].terms.by_seed
    prediction_error = changes.std(ddof=1) * (1 + 1 / SEED_COUNT) ** 0.5
    assert shared.estimate.errors[1] == pytest.approx((prediction_error, SEED_COUNT - 1))
    assert build_power_table(PLAN, [independent, shared], 2).frame.seeds.tolist() == [SEED_COUNT, 1]
    assert "one run" in verdict.describe_external_variants(PLAN, [shared])
    assert "one run" not in verdict.describe_external_variants(PLAN, [independent])
