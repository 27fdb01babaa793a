"""Does training on concepts instead of tokens help your model on your data?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conceptlab.concepts.api import concept_sets
    from conceptlab.concepts.targets import find_targets
    from conceptlab.ncp.api import concept_loss
    from conceptlab.scoring.api import score

__version__ = "0.1.0"
__all__ = ["concept_loss", "concept_sets", "find_targets", "score"]

# Imported on first use, so that planning a workflow loads no torch.
_MODULES = {
    "concept_loss": "ncp.api",
    "concept_sets": "concepts.api",
    "find_targets": "concepts.targets",
    "score": "scoring.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'conceptlab' has no attribute {name!r}")
    return getattr(import_module(f"conceptlab.{_MODULES[name]}"), name)
