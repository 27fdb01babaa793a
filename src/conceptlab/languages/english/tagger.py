"""A faster route to the tags, parts of speech and lemmas of spaCy's English pipeline.

The encoder multiplies with NumPy's BLAS, and the rules run once for each pair of word and tag.
A text for which either could change a result goes through the pipeline itself.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from spacy.matcher import Matcher
from spacy.tokens import Doc
from thinc.api import NumpyOps
from threadpoolctl import ThreadpoolController

# The rounding errors of the two BLAS libraries change a logit by less than 1e-4.
MIN_LOGIT_GAP = 2e-3
RULE_CACHE_SIZE = 2**16
_ATTRIBUTES = ["TAG", "POS", "LEMMA"]


class EnglishTagger:
    def __init__(self, pipeline: Any) -> None:
        self._pipeline, self._tagger = pipeline, pipeline.get_pipe("tagger")
        self._rules = [pipeline.get_pipe(name) for name in ("attribute_ruler", "lemmatizer")]
        self._encoder = pipeline.get_pipe("tok2vec").model.copy()
        for layer in self._encoder.walk():
            layer.ops = NumpyOps(use_blis=False)
        self._thread_pools = ThreadpoolController()
        self._context_matcher = Matcher(pipeline.vocab)
        patterns = (each for rule in self._rules[0].patterns for each in rule["patterns"])
        self._context_matcher.add("context", [each for each in patterns if len(each) > 1])
        self._get_attributes = lru_cache(RULE_CACHE_SIZE)(self._apply_rules)

    def tag_batch(self, texts: Sequence[str]) -> Iterator[Any]:
        """Yield a document with `tag_`, `pos_` and `lemma_` for each text."""
        documents = [*map(self._pipeline.make_doc, texts)]
        if nonempty := [document for document in documents if len(document)]:
            with self._thread_pools.limit(limits=1, user_api="blas"):  # callers use processes
                tensors = self._encoder.predict(nonempty)
            for document, tensor in zip(nonempty, tensors, strict=True):
                document.tensor = tensor
        all_logits = iter(self._tagger.model.predict(nonempty) if nonempty else ())
        for text, document in zip(texts, documents, strict=True):
            is_tagged = len(document) and self._set_attributes(document, next(all_logits))
            yield document if is_tagged else self._pipeline(text)

    def _set_attributes(self, document: Any, logits: Any) -> bool:
        """Return False if two tags are nearly tied, or if a rule spans several tokens."""
        second, first = np.partition(logits, -2, axis=1)[:, -2:].T
        if (first - second).min() < MIN_LOGIT_GAP:
            return False
        word_ids, tag_indices = document.to_array("ORTH").tolist(), logits.argmax(1).tolist()
        rows = [*map(self._get_attributes, word_ids, tag_indices, strict=True)]
        document.from_array(_ATTRIBUTES, np.array(rows, np.uint64))
        return not self._context_matcher(document, allow_missing=True)

    def _apply_rules(self, word_id: int, tag_index: int) -> list[int]:
        vocabulary = self._pipeline.vocab
        document = Doc(vocabulary, [vocabulary.strings[word_id]])
        document[0].tag_ = self._tagger.labels[tag_index]
        for rule in self._rules:
            rule(document)
        return document.to_array(_ATTRIBUTES)[0].tolist()
