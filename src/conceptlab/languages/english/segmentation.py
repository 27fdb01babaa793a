"""Sentence segmentation with nupunkt's bundled English model."""

from functools import cache

from nupunkt import PunktSentenceTokenizer, load_default_model
from wordfreq import zipf_frequency

# The model's learned abbreviations include ordinary words, such as "book" and "tasks". An entry
# with at least this Zipf frequency is kept only if it is listed below.
COMMON_WORD_FREQUENCY = 3.5
ABBREVIATIONS = """
    al et etc fig figs eq eqs eqn tab tbl sec secs sect ch chap app appx suppl ref refs alg thm lem
    cor prop def vol vols no nos pp ed eds approx ca est avg min max resp incl excl esp dept univ
    mr mrs ms dr prof rev gen lt col capt sgt gov sen rep jr sr st mt ft ave blvd rd inc co corp ltd
    bros jan feb mar apr jun jul aug sep sept oct nov dec hr hrs lb lbs oz sq i.i.d s.t
"""
NON_FINAL_ABBREVIATIONS = "e.g i.e cf viz vs w.r.t a.k.a"


def split_sentences(paragraph: str) -> list[str]:
    """Return the sentences of `paragraph`, without surrounding whitespace."""
    return [sentence.strip() for sentence in _load_tokenizer().tokenize(paragraph)]


@cache
def _load_tokenizer() -> PunktSentenceTokenizer:
    tokenizer = load_default_model()
    for word in tokenizer.abbreviations:
        if word[1:].isalpha() and zipf_frequency(word, "en") >= COMMON_WORD_FREQUENCY:
            tokenizer.remove_abbreviation(word)
    tokenizer.BREAK_RATE_LOW = 0  # no break after an abbreviation whose break rate is 0
    for word in NON_FINAL_ABBREVIATIONS.split():
        tokenizer.parameters.abbrev_break_rates[word] = (tokenizer.BREAK_RATE_MIN_COUNT, 0)
    tokenizer.add_abbreviations([*ABBREVIATIONS.split(), *NON_FINAL_ABBREVIATIONS.split()])
    return tokenizer
