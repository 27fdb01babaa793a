"""Live training metrics: a JSON Lines file, TensorBoard, and W&B or MLflow on request."""

import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from conceptlab.config.tracking import Mlflow, Tracking, Wandb
from conceptlab.errors import InputError
from conceptlab.files import write_atomically

METRICS_FILE = "metrics.jsonl"
Sink = Callable[[int, Mapping[str, float]], None]
log = logging.getLogger(__name__)


def read_metrics(directory: Path) -> list[dict[str, Any]]:
    """Return the complete rows of a run's file, which may be written to or cut off."""
    rows = []
    with suppress(FileNotFoundError, ValueError):
        for line in (directory / METRICS_FILE).read_bytes().splitlines():
            rows.append(json.loads(line))
    return rows


def read_latest_metrics(directory: Path) -> dict[str, Any]:
    """Return the latest value of each metric. Not every row has every metric."""
    return {name: value for row in read_metrics(directory) for name, value in row.items()}


class Tracker:
    """Records one training run. A sink that fails is dropped, and training goes on."""

    def __init__(self, directory: Path, name: str, key: str, config: Tracking) -> None:
        self._directory, self._name, self._key, self._config = directory, name, key, config
        self._sinks: list[Sink] = []
        self._step_count = 0

    @contextmanager
    def open_run(self, curve: Sequence[Mapping[str, Any]], step_count: int) -> Iterator[None]:
        """Continue after `curve`, the steps of the checkpoint. Later steps are discarded."""
        self._step_count, config = step_count, self._config
        earlier = {row["step"]: row for row in read_metrics(self._directory)}
        if not curve:
            shutil.rmtree(self._directory, ignore_errors=True)
        with write_atomically(self._directory / METRICS_FILE, sync=False) as path:
            rows = (earlier.get(row["step"], {}) | dict(row) for row in curve)
            path.write_text("".join(map(self._format_row, rows)))
        openers = [
            config.tensorboard and self._open_tensorboard(len(curve)),
            config.wandb and self._open_wandb(config.wandb),
            config.mlflow and self._open_mlflow(config.mlflow),
        ]
        with ExitStack() as stack:
            for opener in filter(None, openers):
                sink_stack = ExitStack()
                stack.push(partial(_close_sink, sink_stack))
                with _log_errors():
                    self._sinks.append(sink_stack.enter_context(opener))  # type: ignore[arg-type]
            yield

    def write_rows(self, rows: Sequence[Mapping[str, Any]]) -> None:
        with (self._directory / METRICS_FILE).open("a") as file:
            file.writelines(map(self._format_row, rows))
        sinks, self._sinks = self._sinks, []
        for sink in sinks:
            with _log_errors():
                for row in rows:
                    sink(row["step"], {name: v for name, v in row.items() if name != "step"})
                self._sinks.append(sink)

    def _format_row(self, row: Mapping[str, Any]) -> str:
        return json.dumps({**row, "steps": self._step_count}) + "\n"

    @contextmanager
    def _open_tensorboard(self, resumed_step: int) -> Iterator[Sink]:
        from tensorboardX import SummaryWriter

        writer = SummaryWriter(str(self._directory), purge_step=resumed_step + 1, flush_secs=1)

        def write(step: int, values: Mapping[str, float]) -> None:
            for name, value in values.items():
                writer.add_scalar(name, value, step)

        with writer:
            yield write

    @contextmanager
    def _open_wandb(self, config: Wandb) -> Iterator[Sink]:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        options: Any = {"id": self._key, "name": self._name, "resume": "allow"}
        with wandb.init(**config.model_dump(), **options, dir=self._directory) as run:
            run.define_metric("*", step_metric="step")  # W&B's own step cannot go back
            yield lambda step, values: run.log({"step": step, **values})

    @contextmanager
    def _open_mlflow(self, config: Mlflow) -> Iterator[Sink]:
        mlflow = _import_mlflow()
        mlflow.set_tracking_uri(config.uri)
        experiment = mlflow.set_experiment(config.experiment).experiment_id
        earlier = mlflow.MlflowClient().search_runs([experiment], f"tags.key = '{self._key}'")
        run_id = earlier[0].info.run_id if earlier else None
        with mlflow.start_run(run_id, run_name=self._name, tags={"key": self._key}):

            def write(step: int, values: Mapping[str, float]) -> None:
                mlflow.log_metrics(dict(values), step)

            yield write


def check_mlflow(config: Mlflow) -> None:
    """Raise if the installed client cannot record to `config.uri`. No server is contacted."""
    try:
        _import_mlflow().MlflowClient(config.uri)
    except Exception as error:  # each store has errors of its own
        cause = str(error).replace(config.uri, "<uri>").partition(". ")[0]  # it may hold a password
        raise InputError(
            f"MLflow cannot record to `tracking.mlflow.uri`: {cause}. Give the http(s) URL of a "
            "tracking server, or install the full `mlflow` package for a database such as "
            "sqlite:///mlflow.db."
        ) from None


def _import_mlflow() -> Any:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    # By default, a request has 7 retries with exponential backoff and a timeout of 120 seconds.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "5")
    import mlflow

    return mlflow


def _close_sink(sink_stack: ExitStack, *exception_info: Any) -> None:
    """A server that has become unreachable must not fail a finished training."""
    with _log_errors():
        sink_stack.__exit__(*exception_info)


@contextmanager
def _log_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each library has errors of its own
        log.warning("A tracker failed, and training goes on without it: %r", error)
