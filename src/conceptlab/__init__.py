"""Does training on concepts instead of tokens help your model on your data?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conceptlab.components.spans import Span
    from conceptlab.components.terms import DistributionTerm, Predictions, Term
    from conceptlab.concepts.targets import find_targets
    from conceptlab.integrations.annotate import annotate
    from conceptlab.integrations.concept_loss import concept_loss
    from conceptlab.integrations.concept_sets import concept_sets
    from conceptlab.integrations.score import score
    from conceptlab.integrations.trainer import ConceptTrainer
    from conceptlab.modeling.encoded_text import EncodedText

__version__ = "0.2.0"
__all__ = [
    "ConceptTrainer",
    "DistributionTerm",
    "EncodedText",
    "Predictions",
    "Span",
    "Term",
    "annotate",
    "concept_loss",
    "concept_sets",
    "find_targets",
    "score",
]

# Imported on first use, so that planning a workflow loads no torch.
_MODULES = {
    "ConceptTrainer": "integrations.trainer",
    "DistributionTerm": "components.terms",
    "EncodedText": "modeling.encoded_text",
    "Predictions": "components.terms",
    "Span": "components.spans",
    "Term": "components.terms",
    "annotate": "integrations.annotate",
    "concept_loss": "integrations.concept_loss",
    "concept_sets": "integrations.concept_sets",
    "find_targets": "concepts.targets",
    "score": "integrations.score",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'conceptlab' has no attribute {name!r}")
    return getattr(import_module(f"conceptlab.{_MODULES[name]}"), name)
