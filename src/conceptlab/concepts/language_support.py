"""What each source needs from a language."""

from conceptlab.config.concepts import RerankSource, Source
from conceptlab.errors import InputError
from conceptlab.languages.registry import ENGLISH, get_language
from conceptlab.languages.slurs import check_slur_list


def check_source_language(source: Source, language: str) -> None:
    """Raise if `language` lacks a resource that `source` needs."""
    name = get_language(language).name
    if language != ENGLISH and (source.kind == "wordnet" or isinstance(source, RerankSource)):
        raise InputError(
            f"The source `{source.kind}` needs WordNet, which is English only. For {name}, use a "
            "source of kind `llm`, `thesaurus` or `file`, or a function of your own."
        )
    is_filtered_by_default = source.kind not in ("thesaurus", "shuffled")
    is_filtered = is_filtered_by_default if source.filter is None else source.filter
    if is_filtered or source.kind == "random":
        check_slur_list(language)
