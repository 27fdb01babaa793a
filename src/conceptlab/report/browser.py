"""The data of the report's concept browser. browser.js shows it."""

import base64
import json
import math
import re
from pathlib import Path
from typing import Any

from conceptlab.report.results import MODEL, Plan, Results

MAX_BYTES = 6_000_000  # past this, the sets are sampled
BYTES_PER_SCORE = 16 / 3  # float32, in base 64
WORD_PATTERNS = (r"\w+", r"\w+(?:[-'\u2019]\w+)+")
SET = ["domain", "sentence", "start", "source"]


def read_script() -> str:
    return Path(__file__).with_suffix(".js").read_text(encoding="utf-8")


def build_data(plan: Plan, results: Results) -> dict[str, Any]:
    """Return the test sentences' sets with each model's log-probabilities, averaged over seeds."""
    members, models = results.read_rows("members"), plan.list_models(plan.trained)
    members = members.assign(rank=members.groupby([*SET, *MODEL, "seed"]).cumcount())
    scores = members.groupby([*SET, "rank", "member", *MODEL]).log_prob.mean().unstack(MODEL)
    sets: list[dict[str, Any]] = []
    for row, (domain, sentence, start, source, rank, member) in enumerate(scores.index):
        if rank == 0:
            # JavaScript counts characters in another way.
            around = {"before": sentence[:start], "after": sentence[start + len(member) :]}
            sets.append({"domain": domain, "source": source, **around, "members": [], "row": row})
        sets[-1]["members"].append(member)
    byte_count = len(json.dumps(sets)) + len(scores) * len(models) * BYTES_PER_SCORE
    sample, rows = sets[:: math.ceil(byte_count / MAX_BYTES)], list[int]()
    for each in sample:
        each["offset"], first_row = len(rows), each.pop("row")
        rows += range(first_row, first_row + len(each["members"]))
    values = scores.reindex(columns=models).to_numpy("<f4")[rows]
    log_probs = base64.b64encode(values.tobytes()).decode()
    return {
        "models": models,
        "sets": sample,
        "total": len(sets),
        "logProbs": log_probs,
        # These tell why a word finds no set.
        "unsampledMembers": sorted(_collect_members(sets) - _collect_members(sample)),
        "sentenceWords": _list_test_words(results),
    }


def _collect_members(sets: list[dict[str, Any]]) -> set[str]:
    return {member.lower() for each in sets for member in each["members"]}


def _list_test_words(results: Results) -> list[str]:
    rows = results.read_rows("corpora")
    text = " ".join(rows.sentence[rows.split == "test"]).lower()
    return sorted({word for pattern in WORD_PATTERNS for word in re.findall(pattern, text)})
