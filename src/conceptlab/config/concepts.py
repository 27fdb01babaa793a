"""Settings of concept sets and their sources."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Discriminator, Field, PositiveInt, Tag, model_validator

from conceptlab.components.reference import SOURCE, Component, find_component
from conceptlab.config.base import BaseConfig, Distinct, Name
from conceptlab.config.source_signature import get_input_name, iter_file_settings
from conceptlab.config.training import Model
from conceptlab.errors import InputError
from conceptlab.files import expand_path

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


class Source(BaseConfig):
    """Its further keys are the settings of the function that `kind` names."""

    model_config = ConfigDict(extra="allow")

    kind: str
    """A built-in source, an entry point, `file.py:name` or `package.module:name`."""
    filter: bool | None = None
    """Inflect the substitutes, and drop those that do not fit. `false` takes them as they are.
    By default, all but a thesaurus's are filtered."""

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, value: Any) -> Any:
        return value  # the function's signature decides

    @property
    def component(self) -> Component:
        return find_component(SOURCE, self.kind)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    def resolve_files(self, resolve_path: Callable[[str], Path]) -> dict[str, Path | list[Path]]:
        """Return the settings that name files. A `list[Path]` takes directories and globs too."""
        files: dict[str, Path | list[Path]] = {}
        for name, is_list in iter_file_settings(self.component):
            if (value := self.settings.get(name)) is None:
                continue
            patterns = value if is_list and isinstance(value, list) else [value]
            if not (patterns and all(isinstance(each, str | Path) for each in patterns)):
                raise InputError(f"The setting {name} of {self.kind} is {value!r}, not a path.")
            paths = [resolve_path(str(each)) for each in patterns]
            files[name] = [p for each in paths for p in expand_path(each)] if is_list else paths[0]
        return files


class RerankSource(Source):
    """A source whose function takes `ranking`."""

    kind: str = "rerank"
    """`rerank`: WordNet's synonyms and near hypernyms, ranked in context by a small model."""
    model: Model = Model(name="HuggingFaceTB/SmolLM2-135M")


class ControlSource(Source):
    """A source whose function takes `like`."""

    kind: str = "random"
    """`random` or `shuffled`: a control that imitates another source's sets."""
    like: Name = "context"
    """A key of `roles` or of `catalog.sources`."""


class LlmSource(Source):
    """A source whose function takes `replies`."""

    kind: str = "llm"
    """`llm`: contextual synonyms from a chat model."""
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


SOURCE_TYPES: dict[str | None, type[Source]] = {
    "replies": LlmSource,
    "ranking": RerankSource,
    "like": ControlSource,
}
"""By the function's second positional parameter. A type's fields configure that table's stage."""


def _get_source_tag(value: Any) -> str:
    if isinstance(value, dict) and isinstance(kind := value.get("kind"), str):
        with suppress(InputError):  # `Study` or the planner reports it
            return SOURCE_TYPES.get(get_input_name(find_component(SOURCE, kind)), Source).__name__
    return type(value).__name__ if isinstance(value, Source) else Source.__name__


AnySource = Annotated[
    Annotated[Source, Tag("Source")]
    | Annotated[RerankSource, Tag("RerankSource")]
    | Annotated[ControlSource, Tag("ControlSource")]
    | Annotated[LlmSource, Tag("LlmSource")],
    Discriminator(_get_source_tag),
]
