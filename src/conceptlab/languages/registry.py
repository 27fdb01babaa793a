"""The supported languages, and the resources that each has."""

from typing import NamedTuple

from conceptlab.errors import InputError

ENGLISH = "en"
TAGGER_VERSION = "3.8.0"


class Language(NamedTuple):
    name: str
    tagger: str
    """A spaCy pipeline that conda-forge has in `TAGGER_VERSION`."""
    has_slur_list: bool = True
    """glin-profanity has a dictionary named after the language."""
    identifier_code: str | None = None
    """py3langid's code, if it differs."""
    frequency_code: str | None = None
    """wordfreq's code, if it differs."""
    capitalizes_nouns: bool = False
    has_plural_gender: bool = True
    """Articles and adjectives agree with the gender of a plural noun."""


LANGUAGES = {
    "ca": Language("Catalan", "ca_core_news_md", has_slur_list=False),
    "da": Language("Danish", "da_core_news_md", has_plural_gender=False),
    "de": Language("German", "de_core_news_sm", capitalizes_nouns=True, has_plural_gender=False),
    "el": Language("Greek", "el_core_news_md", has_slur_list=False),
    "en": Language("English", "en_core_web_sm"),
    "es": Language("Spanish", "es_core_news_md"),
    "fi": Language("Finnish", "fi_core_news_md"),
    "fr": Language("French", "fr_core_news_md"),
    "hr": Language("Croatian", "hr_core_news_md", has_slur_list=False, frequency_code="sh"),
    "it": Language("Italian", "it_core_news_md"),
    "ko": Language("Korean", "ko_core_news_md"),
    "lt": Language("Lithuanian", "lt_core_news_md", has_slur_list=False),
    "mk": Language("Macedonian", "mk_core_news_md", has_slur_list=False),
    "nb": Language("Norwegian", "nb_core_news_md", identifier_code="no", has_plural_gender=False),
    "nl": Language("Dutch", "nl_core_news_md", has_plural_gender=False),
    "pl": Language("Polish", "pl_core_news_md"),
    "pt": Language("Portuguese", "pt_core_news_md"),
    "ro": Language("Romanian", "ro_core_news_md", has_slur_list=False),
    "sl": Language("Slovenian", "sl_core_news_md", has_slur_list=False),
    "sv": Language("Swedish", "sv_core_news_md", has_plural_gender=False),
}
_UNSPACED_LANGUAGES = ("ja", "zh")


def get_language(code: str) -> Language:
    if code in LANGUAGES:
        return LANGUAGES[code]
    cause = (
        "it does not separate words with spaces"
        if code in _UNSPACED_LANGUAGES
        else f"conda-forge has no spaCy {TAGGER_VERSION} pipeline under that code"
    )
    choices = ", ".join(f"{key} ({language.name})" for key, language in LANGUAGES.items())
    raise InputError(f"The language {code!r} is not supported: {cause}. Choices: {choices}.")
