"""The next-token loss, averaged over one copy of a sentence for each (target, member) pair."""

from conceptlab.components.terms import Term
from conceptlab.modeling.encoded_text import EncodedText

NEEDS_SOURCE = True


def build_terms(text: EncodedText) -> list[Term]:
    """NTP on copies of each sentence with a substitute in a word's place."""
    targets = text.targets
    copies = text.encode_texts([t.substitute_word(word) for t in targets for word in t.words[1:]])
    original_count = max(len(targets), 1)  # each target's own copy is the sentence itself
    fraction = 1 / (original_count + len(copies))
    if all(len(set(target.weights)) == 1 for target in targets):
        return [Term([text.span], original_count * fraction), Term(copies, fraction)]
    # The weights divide a target's share among its copies, and leave that share unchanged.
    shares = [[fraction * len(t.weights) * weight for weight in t.weights] for t in targets]
    copy_weights = [weight for each in shares for weight in each[1:]]
    return [
        Term([text.span], sum(each[0] for each in shares)),
        *(Term([copy], weight) for copy, weight in zip(copies, copy_weights, strict=True)),
    ]
