"""Settings of concept sets and their sources."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from conceptlab.config.base import BaseConfig, Distinct, Name
from conceptlab.config.training import Model

# Both prompts are quoted from Appendix A of Iyer et al., arXiv 2601.11791.
SYSTEM_PROMPT = (
    "Answer the question using a comma-separated list and remove any extraneous information. "
    "An example output for a sentence will be [item1, item2, item3]. If no synonyms are found, "
    "return an empty array. Do not repeat this prompt in your output."
)
MESSAGE = "Generate contextual synonyms for the word {word} in the sentence {sentence}."
PartOfSpeech = Literal["NOUN", "VERB", "ADJ"]


class Sets(BaseConfig):
    parts_of_speech: Annotated[list[PartOfSpeech], Field(min_length=1), Distinct] = ["NOUN"]
    """Which words are targets: `NOUN`, `VERB`, `ADJ`."""
    max_members: PositiveInt = 8
    """The largest set, the target included."""
    max_failed_share: float = Field(default=0.05, ge=0, le=1)
    """A source fails if it has no answer for more than this fraction of the targets."""


class WordNetSource(BaseConfig):
    kind: Literal["wordnet"] = "wordnet"
    """Words from WordNet 3.0, in sense order."""
    relation: Literal["synonyms", "hypernyms"] = "synonyms"
    """The other names of each sense, or the names of the senses just above it."""


class RerankSource(BaseConfig):
    kind: Literal["rerank"] = "rerank"
    """WordNet's synonyms and near hypernyms, ranked in context by a small model."""
    model: Model = Model(name="HuggingFaceTB/SmolLM2-135M")
    keep: PositiveInt = 5
    """Substitutes to keep for each target, at most."""
    min_score: float = Field(default=0.3, ge=0, le=1)
    """Past a target's best substitute, keep those with this estimated chance to be acceptable."""


class RandomSource(BaseConfig):
    kind: Literal["random"] = "random"
    """A control: random words, as many and as frequent as another source's."""
    like: Name = "context"
    """A key of `roles` or of `catalog.sources`."""
    seed: int = 0
    """Decides the words."""


class ShuffledSource(BaseConfig):
    kind: Literal["shuffled"] = "shuffled"
    """A control: another source's substitutes, each moved to an unrelated target of its split."""
    like: Name = "context"
    """A key of `roles` or of `catalog.sources`."""
    seed: int = 0
    """Decides the permutation."""


class FileSource(BaseConfig):
    kind: Literal["file"] = "file"
    """Sets that you bring: columns `sentence`, `start`, `end` and `substitutes`."""
    path: str
    """A file, directory or glob under `data_dir`. `{domain}` stands for the domain's name."""


class LlmSource(BaseConfig):
    kind: Literal["llm"] = "llm"
    """Contextual synonyms from a chat model."""
    model: Model = Model(name="meta-llama/Meta-Llama-3-8B-Instruct")
    backend: Literal["transformers", "vllm", "openai"] = "transformers"
    """What runs the model. `openai` calls any compatible server."""
    base_url: str | None = None
    """For `openai`: the server, such as `http://localhost:8000/v1`."""
    api_key_variable: str | None = None
    """For `openai`: the environment variable that holds the server's key, if it needs one."""
    relation: Literal["synonyms", "hypernyms"] = "synonyms"
    """The word that stands for "synonyms" in both prompts."""
    system_prompt: str = SYSTEM_PROMPT
    """The default is the paper's."""
    message: str = MESSAGE
    """The question, with `{word}` and `{sentence}`. The default is the paper's."""
    max_new_tokens: PositiveInt = 128
    """A reply that reaches this length counts as failed."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if "{word}" not in self.message:
            raise ValueError("`message` must hold `{word}`.")
        if self.backend == "openai" and not self.base_url:
            raise ValueError("The `openai` backend needs `base_url`.")
        return self


ControlSource = RandomSource | ShuffledSource
Source = Annotated[
    WordNetSource | RerankSource | RandomSource | ShuffledSource | FileSource | LlmSource,
    Field(discriminator="kind"),
]
