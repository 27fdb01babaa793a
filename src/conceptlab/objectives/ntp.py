"""The next-token loss."""

from conceptlab.components.terms import Term
from conceptlab.modeling.encoded_text import EncodedText


def build_terms(text: EncodedText) -> list[Term]:
    """Next-token prediction (NTP), the baseline."""
    return [Term([text.span])]
