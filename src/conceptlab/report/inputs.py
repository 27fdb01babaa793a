"""What went into the models: the concept sets, and the rows that were dropped."""

import math
from operator import itemgetter

import pandas as pd

from conceptlab.config.training import Variant
from conceptlab.report.dropped import build_dropped_table
from conceptlab.report.rejected import build_rejected_table, count_dropped_targets, read_rejections
from conceptlab.report.results import Plan, Results
from conceptlab.report.table import Table


def compute_substitute_fraction(sets: pd.DataFrame, variant: Variant) -> float:
    """Return the mean fraction of a target's weight that `variant` puts on substitutes."""
    is_known = variant.objective in ("augment", "concept_loss")
    if not is_known or variant.settings.get("kind") == "log_sum":
        return math.nan  # under the log-sum loss, the model itself decides
    usable = sets[sets.members.notna()]
    sizes = usable.members.map(len)
    substitutes = sizes - 1.0  # in units of a set's mean weight
    if "weights" in usable:
        weighted = usable.weights.dropna()
        fractions = pd.Series([1 - w[0] / sum(w) for w in weighted], weighted.index, float)
        substitutes = (fractions * sizes).fillna(substitutes)
    if variant.objective == "augment":
        copies = sizes.groupby(usable.sentence).transform("sum")
        return float((substitutes / copies).mean())
    return float((float(variant.settings.get("concept_weight", 1)) * substitutes / sizes).mean())


def _read_counts(results: Results) -> pd.DataFrame:
    """Return the counts of corpora and tasks, and of targets that concept ranking omits."""
    records = (each.get("ranked_targets") for each in results.provenance_records)
    targets = sorted((r for r in records if r and r["dropped"]), key=itemgetter("data"))
    return pd.DataFrame([*results.read_records("counts").to_dict("records"), *targets])


def build_tables(plan: Plan, results: Results) -> list[Table]:
    sets = results.append_combined_rows(results.read_rows("sets"))
    groups = dict(list(sets.groupby(["source", "domain"]))) if len(sets) else {}
    summaries: list[dict[str, object]] = []
    fractions = []
    rejections = read_rejections(results)
    for domain in plan.domains:
        for source in plan.sources:
            summaries.append({"source": source, "domain": domain})
            if (source, domain) in groups:
                members = groups[source, domain].members
                sizes = members.dropna().map(len)
                dropped = count_dropped_targets(rejections, source, domain)
                summaries[-1] |= {
                    "targets": len(members),
                    "failed": int(members.isna().sum()),
                    "no_substitute": int((sizes == 1).sum()),
                    "coverage": None
                    if dropped is None
                    else float((sizes > 1).sum() / (len(members) + dropped)),
                    "mean_size": float(sizes.mean()),
                }
        for name, variant in plan.variants.items():
            fraction = 0.0 if variant.objective == "ntp" else math.nan
            if (variant.source, domain) in groups:
                training = groups[variant.source, domain].query("split == 'train'")
                fraction = compute_substitute_fraction(training, variant)
            fractions.append({"domain": domain, "variant": name, "substitute_share": fraction})
    columns = ["source", "domain", "targets", "failed", "no_substitute", "coverage", "mean_size"]
    return [
        Table(
            "concept_sets",
            "Concept sets",
            "Each source's sets, over all splits. "
            "A failed target trains as an ordinary word, and NCP perplexity omits it. "
            "Coverage also counts the targets that a file lacks or that the tagger misses.",
            pd.DataFrame(summaries, columns=columns, dtype=object),
            2,
        ),
        Table(
            "substitute_weight",
            "Weight on substitutes",
            "The mean share of a training target's weight that each variant moves to substitutes. "
            "Under the log-sum loss it follows the model's own probabilities.",
            pd.DataFrame(fractions),
            2,
        ),
        build_dropped_table("dropped", _read_counts(results)),
        build_rejected_table(rejections),
    ]
