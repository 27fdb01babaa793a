"""Simulated studies whose true effects are known."""

import numpy as np
import pandas as pd

from conceptlab.config.training import Variant
from conceptlab.report import verdict
from conceptlab.report.comparison import compare_variants
from conceptlab.report.results import Plan, Results
from conceptlab.statistics.comparisons import ComparisonFamily
from conceptlab.statistics.intervals import Estimate

GROUPS, ROWS_PER_GROUP = 30, 4
VARIANTS = {
    "ntp": Variant(objective="ntp"),
    "loss": Variant(objective="concept_loss", source="s"),
    "augment": Variant(objective="augment", source="s"),
}


def build_plan(seeds, **fields):
    return Plan(["a", "b"], ["a", "b"], ["a", "b"], range(seeds), variants=VARIANTS, **fields)


def compare_simulated(results, seeds):
    comparisons = compare_variants(build_plan(seeds), {"": results})
    return verdict.tabulate_comparisons(comparisons).set_index(["metric", "variant"])


class SimulatedResults(Results):
    """Each variant has its own noise by seed, by group and by row. `loss` has `effect`."""

    def __init__(self, generator, seeds, effect=0.0, seed_noise=0.02, group_noise=0.1):
        super().__init__({})
        size, variants = GROUPS * ROWS_PER_GROUP, [*VARIANTS]
        levels = [["a", "b"], variants, range(seeds), ["a", "b"], range(size)]
        names = ["train_domain", "variant", "seed", "domain", "sentence"]
        rows = pd.MultiIndex.from_product(levels, names=names).to_frame(index=False)

        def sample_noise(scale, *shape):
            return scale * generator.standard_normal(shape)

        seed_gains = sample_noise(seed_noise, 1, 3, seeds, 1, 1)
        gain = (
            seed_gains
            + sample_noise(group_noise, 1, 3, 1, 2, GROUPS).repeat(ROWS_PER_GROUP, -1)
            + sample_noise(0.1, 2, 3, seeds, 2, size)
        ).ravel() + effect * (rows.variant == "loss")
        rows["group"] = rows.sentence // ROWS_PER_GROUP + GROUPS * (rows.domain == "b")
        tokens, label = 5 + 10 * (rows.group % 3), rows.sentence % 2
        is_correct = generator.random(len(rows)) < 0.6 + gain
        runs = pd.MultiIndex.from_product(levels[:3], names=names[:3]).to_frame(index=False)
        # A seed's noise is the same on validation and test rows.
        scores = np.tile(seed_gains.ravel(), 2) + effect * (runs.variant == "loss")
        self.frames = {
            "sentences": rows.assign(tokens=tokens, log_prob=tokens * (gain - 3)),
            "answers": rows.assign(task=rows.domain, label=label, prediction=label ^ ~is_correct),
            "validation": runs.assign(
                concept_ranking=scores, loss=-scores, cross_domain_loss=-scores
            ),
            "fine_tuning_curves": pd.DataFrame(columns=["variant", "step", "validation_loss"]),
        }

    def read_rows(self, kind, columns=None):
        return self.frames[kind]

    def add_document_groups(self, rows):
        return rows


class SimulatedSweep(Results):
    def __init__(self, points):
        self.select_point = points.__getitem__


def simulate_claims(generator, seeds, deviations, effects=0, point_count=1):
    """Return which comparisons are claims, and which would be under Bonferroni's correction.

    There are two metrics, and seeds are the only noise. `deviations` are the baseline's and each
    variant's. With several points, every pair of a variant's and the baseline's is compared.
    """
    shape = (2, len(deviations), point_count, seeds)
    runs = generator.standard_normal(shape) * np.reshape(deviations, (-1, 1, 1))
    differences = (runs[:, 1:, :, None] - runs[:, :1, None]).reshape(-1, seeds)
    means = differences.mean(1) + effects
    errors = differences.std(1, ddof=1) / seeds**0.5
    estimates = [
        Estimate(m, [(0, 999), (e, seeds - 1)], 1000) for m, e in zip(means, errors, strict=True)
    ]
    count = len(estimates)
    family = ComparisonFamily(estimates, np.arange(count) < count / 2, [False] * count)
    plain_margins = errors * Estimate(0, [(1, seeds - 1)], 0).compute_margin(0.05 / count)
    return abs(means) > family.compute_margins(0.05), abs(means) > plain_margins
