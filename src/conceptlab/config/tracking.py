"""Settings of live training metrics. They are part of no result's key."""

from typing import Literal

from conceptlab.config.base import BaseConfig


class Wandb(BaseConfig):
    project: str
    """The Weights & Biases project. Credentials come from the `wandb` package's own settings."""
    entity: str | None = None
    """The user or team."""
    mode: Literal["online", "offline"] = "online"
    """With `offline`, runs stay on disk for `wandb sync`."""


class Mlflow(BaseConfig):
    uri: str
    """The tracking server or database."""
    experiment: str = "conceptlab"
    """The experiment, which is created if it is missing."""


class Tracking(BaseConfig):
    tensorboard: bool = True
    """Write event files under `results/<study>/live/`."""
    wandb: Wandb | None = None
    mlflow: Mlflow | None = None
