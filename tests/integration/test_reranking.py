"""The `rerank` source with its pretrained model, on a gold file."""

import conceptlab
from conceptlab.concepts import gold
from conceptlab.config.evidence import Gold
from helpers.model_fixtures import SHARED, needs_shared


@needs_shared
def test_reranking_is_precise_on_swords():
    table = gold.read_gold(SHARED / "data/gold/swords_dev.jsonl", Gold(path=""), ["NOUN"])
    quality, baseline = (
        gold.compute_quality(conceptlab.concept_sets(table, name)) for name in ("rerank", "wordnet")
    )
    print(f"rerank: {quality}\nwordnet: {baseline}")
    assert quality["precision"] >= 0.5 > baseline["precision"]
    assert quality["substitutes"] >= 2.5
