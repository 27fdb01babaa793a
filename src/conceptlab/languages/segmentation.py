"""Sentence segmentation."""

from conceptlab.languages.english import segmentation as english_segmentation
from conceptlab.languages.registry import ENGLISH


def split_sentences(paragraph: str, language: str = ENGLISH) -> list[str]:
    """Return the sentences of `paragraph`, without surrounding whitespace."""
    if language == ENGLISH:
        return english_segmentation.split_sentences(paragraph)
    from conceptlab.languages.pipelines import load_segmenter  # English does without spaCy

    sentences = load_segmenter(language)(paragraph).sents
    return [text for sentence in sentences if (text := sentence.text.strip())]
