"""Settings of corpora and tasks."""

from datetime import date
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from conceptlab.config.base import BaseConfig, Distinct

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
Unit = Literal["sentence", "document"]
PromptFormat = Literal["alpaca", "chat"]
MAX_TEXT_WORDS = 1000
Strings = Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]


class Hub(BaseConfig):
    id: str
    """A Hugging Face data set."""
    config: str | None = None
    """Its configuration."""
    revision: str | None = None
    """A branch, tag or commit. Script-only sets need `refs/convert/parquet`."""
    data_files: dict[str, str] | None = None
    """A file pattern in the repository for each of its splits, where they are not found alone."""
    train: str = "train"
    """Its training split. A corpus reads only this one."""
    validation: str | None = None
    """Its validation split. Without one, validation rows are held out of the training split."""
    test: str | None = None
    """Its test split. Without one, test rows are held out of the training split."""


class Collection(BaseConfig):
    service: Literal["arxiv", "nyt", "youtube"]
    """Abstracts from arXiv or the New York Times, or YouTube comments."""
    after: date = date(2024, 4, 18)
    """Only text from after this day, in UTC. The default is Llama-3's release."""
    documents: int = Field(default=5000, gt=0, le=30_000)
    """How many to collect. Raising it continues the same collection."""
    query: str | None = None
    """An arXiv query such as `cat:cs.CL`, or the words to search YouTube's videos for."""
    base_url: str | None = None
    """In place of the service's own address."""

    @model_validator(mode="after")
    def _check_query(self) -> Self:
        if self.query and self.service == "nyt":
            raise ValueError("The New York Times archive takes no `query`.")
        return self


class Corpus(BaseConfig):
    files: Strings = []
    """Files, directories or globs under `data_dir`. They take precedence over `hub`, and that over
    `collect`."""
    hub: Hub | None = None
    collect: Collection | None = None
    text_column: str = "text"
    """The column that holds a document, or a conversation: a list of messages with `role` and
    `content`, or with ShareGPT's `from` and `value`."""
    id_column: str | None = None
    """Documents that share this column's value stay in one split."""
    unit: Unit = "sentence"
    """What is trained on, tested and counted under `sentences`: single sentences, or whole
    documents. Conversations are always whole."""
    max_words: PositiveInt = MAX_TEXT_WORDS
    """A whole document is cut after its last sentence within this many words, and a conversation
    after its last such turn of the assistant."""

    @model_validator(mode="after")
    def _check_data_source(self) -> Self:
        if not (self.files or self.hub or self.collect):
            raise ValueError("Give `files`, `hub` or `collect`.")
        return self


class Sentences(BaseConfig):
    train: PositiveInt = 2000
    """Training sentences in every domain; or whole documents, or conversations."""
    validation: PositiveInt = 250
    """Validation sentences in every domain."""
    test: PositiveInt = 250
    """Test sentences in every domain."""
    min_words: PositiveInt = 3
    """Shorter sentences are dropped."""
    max_words: PositiveInt = 100
    """Longer sentences are dropped: augmentation's cost grows with the square of the length."""

    def get_size(self, split: Split) -> int:
        return int(getattr(self, split))


class CellFormat(BaseConfig):
    """How to turn a cell into the text that the model reads."""

    text_format: Literal["plain", "mime_json"] = "plain"
    """With `mime_json`, a cell that holds an email's MIME tree as nested JSON lists is read as the
    text of its parts."""
    replace: dict[str, str] = {}
    """Strings to replace in the text, such as `_comma_`."""


class Labelling(CellFormat):
    """How to read labelled rows."""

    columns: Annotated[Strings, Field(min_length=1), Distinct]
    """The columns that the model reads."""
    label_column: str
    """The column that holds the answer."""
    label_column_aliases: Strings = []
    """Other names for it. The first one that a file has is used, if it lacks `label_column`."""
    labels: Annotated[list[str], Field(min_length=2)]
    """The answers that the model is taught to write."""
    values: list[str] | None = None
    """What stands for each label in the data, in the same order, if not the label itself."""
    group_column: str | None = None
    """Rows that share this column's value stay in one split."""

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        for name in (self.label_column, *self.label_column_aliases):
            if name.casefold() in map(str.casefold, self.columns):
                raise ValueError(f"`columns` holds the label column {name!r}.")
        if self.values is not None and len(self.values) != len(self.labels):
            raise ValueError("`values` needs one entry for each of `labels`.")
        for names in (self.labels, self.values or []):
            plain = {name.strip().lower() for name in names}
            if len(plain) < len(names) or "" in plain or any("\n" in name for name in names):
                raise ValueError(f"{names} must be single lines that differ in more than case.")
        return self


class LabelledData(Labelling):
    files: dict[Split, str] = {}
    """A file, directory or glob under `data_dir` for `train`, and for the other splits if any.
    They take precedence over `hub`."""
    hub: Hub | None = None
    where: str | None = None
    """Where to get the files; shown when they are missing."""

    @model_validator(mode="after")
    def _check_data_source(self) -> Self:
        if "train" not in self.files and (self.files or not self.hub):
            raise ValueError("Give `files.train` or `hub`.")
        return self


class Task(LabelledData):
    instruction: str
    """What the prompt asks for. `{labels}` stands for the list of labels."""
    prompt_format: PromptFormat = "alpaca"
    """With `chat`, the instruction and the row are a user's message under the model's chat
    template, and the label is the assistant's reply."""


class PromptWording(BaseConfig):
    """The part of a task's settings that determines its prompts."""

    instruction: str
    columns: list[str]
    labels: list[str]
    max_column_tokens: int
    prompt_format: PromptFormat = "alpaca"


class TaskRows(BaseConfig):
    validation: PositiveInt = 200
    """Validation rows of a task, at most."""
    test: PositiveInt = 2000
    """Test rows of a task, at most."""
    max_column_tokens: PositiveInt = 384
    """Each input column is cut to this many tokens. The answer is never cut."""
