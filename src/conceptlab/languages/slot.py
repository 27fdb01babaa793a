"""The interface between concept sets and a language's grammar."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

OFFENSIVE = "offensive"
NO_COMMON_WORD = "no other common word in the target's part of speech and form"


class Slot(ABC):
    """A target in its sentence, which decides the words that may replace it."""

    word: str
    pos: str

    @property
    @abstractmethod
    def lemma(self) -> str: ...

    @property
    @abstractmethod
    def form(self) -> tuple[str, str]:
        """The morphology and the letter case. Slots of one form spell a substitute alike."""

    @abstractmethod
    def fit_candidate(self, candidate: str) -> tuple[str | None, str]:
        """Return what `inflect_candidate` does, and the cause if that is None."""

    @abstractmethod
    def list_related_words(self, members: Iterable[str]) -> set[str]:
        """Return `members` and the target's other known synonyms, in lower case."""

    def inflect_candidate(self, candidate: str) -> str | None:
        """Return `candidate` as this slot spells it, or None if it is invalid here."""
        return self.fit_candidate(candidate)[0]

    def matches_article(self, phrase: str) -> bool:
        """Return whether `phrase`, which has the slot's `form`, may follow its article."""
        return True

    def matches_morphology(self, phrase: str) -> bool:
        """Return whether `phrase` has the target's features that no inflection here changes."""
        return True

    def convert_to_candidate(self, member: str) -> str:
        """Return this slot's `member` without the letter case that its position gave it."""
        return member


def strip_candidate(candidate: str) -> str:
    return " ".join(candidate.replace("_", " ").split()).strip("\"'“”‘’[]. ")
