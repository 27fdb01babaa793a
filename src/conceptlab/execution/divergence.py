"""Divergence as a result: in a sweep it ends one model's jobs, and the other jobs continue.

The job's entry has empty outputs, and its provenance has the error message under `diverged`.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from conceptlab.errors import DivergenceError
from conceptlab.files import write_json
from conceptlab.pipeline.request import JobRequest
from conceptlab.store.provenance import Result

if TYPE_CHECKING:
    from conceptlab.execution.job import Job


def run_with_divergence_check(
    job: Job, run: Callable[[], None], upstream: Iterable[Result]
) -> None:
    """Call `run`, unless a model in `upstream` has diverged. A sweep's job records a divergence."""
    message = next(filter(None, (each.provenance.diverged for each in upstream)), None)
    if not message:
        try:
            return run()
        except (DivergenceError, FloatingPointError) as error:  # of training, and of the scorer
            is_ncp_run = "variant" in job.request.settings.get("identity", {})
            if not (is_ncp_run and _is_sweep_job(job.request)):
                raise DivergenceError(str(error)) from error
            message = str(error)
    job.notes["diverged"] = message
    job.finalizers.clear()
    for paths in job.request.outputs.values():
        for path in paths:
            _write_empty_output(job.output_directory / Path(path).name)
    return None


def check_entry_divergence(request: JobRequest, entry: Result) -> None:
    """Outside a sweep, raise the error that running the job of `entry` would raise."""
    if (message := entry.provenance.diverged) and not _is_sweep_job(request):
        raise DivergenceError(message)


def _is_sweep_job(request: JobRequest) -> bool:
    return Path(request.point_directory) != Path(request.study_directory)


def _write_empty_output(path: Path) -> None:
    if path.suffix == ".parquet":
        import pandas as pd

        pd.DataFrame().to_parquet(path, index=False)
    elif path.suffix == ".json":
        write_json(path, {})
    else:
        path.write_bytes(b"")
