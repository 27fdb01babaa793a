"""A metric of minimal pairs. In conceptlab.yaml:

verdict: {metrics: [minimal_pairs]}
catalog:
  metrics:
    minimal_pairs: {kind: "metric.py:score_rows", higher_is_better: true, file: pairs.csv}
"""


def score_rows(model, rows, *, margin: float = 0.0):
    """How often the continuation `good` is more probable than `bad`, by over `margin` nats."""
    good = model.score(zip(rows.context + " ", rows.good, strict=True))
    bad = model.score(zip(rows.context + " ", rows.bad, strict=True))
    return good - bad > margin
