"""The process that Snakemake starts for a job. It claims a device and finds a worker."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from conceptlab.devices.gpus import COMPILE_CACHE_VARIABLE, list_visible_gpus
from conceptlab.errors import InputError
from conceptlab.execution import ranks, worker
from conceptlab.execution.claims import (
    claim_cpu_worker,
    claim_gpus,
    get_gpu_claim,
    get_runtime_directory,
)
from conceptlab.files import hash_json
from conceptlab.pipeline.job_log import capture_job_output, end_log, start_log
from conceptlab.pipeline.request import (
    OWNER_VARIABLE,
    RUN_VARIABLE,
    JobRequest,
    get_request_path,
    read_request,
)

SERVE_FLAG, RANK_FLAG = "--serve", "--rank"


def main(command: Sequence[str], arguments: Sequence[str]) -> int:
    """`command` starts this program. `arguments` are a job's thread count and outputs."""
    if arguments == [SERVE_FLAG]:
        worker.serve_jobs(_run_job, int(os.environ[OWNER_VARIABLE]))
    if arguments[0] == RANK_FLAG:
        ranks.exit_with_launcher()
        exit_status = _run_job(
            (arguments[1], int(arguments[2])), int(os.environ["RANK"])
        ).exit_status
        sys.stderr.flush()
        os._exit(exit_status)  # the process group's destructor would wait for the other ranks
    thread_count, first_output, *_ = arguments
    path = get_request_path(Path(os.environ[RUN_VARIABLE]), first_output)
    request, message = read_request(path), (str(path), int(thread_count))
    if request.action == "restore":
        return _run_job(message).exit_status
    start_log(request.key)
    _set_environment(request, int(thread_count))
    try:
        exit_status = _dispatch_job(request, command, message)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        print(f"[{request.rule}] Error: {error}")
        exit_status = 1
    end_log(exit_status)
    return exit_status


def _dispatch_job(request: JobRequest, command: Sequence[str], message: tuple[str, int]) -> int:
    gpus = list_visible_gpus() if request.uses_gpu else []
    if request.uses_gpu and len(gpus) < request.process_count:
        raise InputError(
            f"This job needs {request.process_count} GPU(s), but {len(gpus)} are visible. "
            "Check the job's `gpu` or `gres` resource, or set `compute.gpu: false`."
        )
    pool = hash_json([os.environ[RUN_VARIABLE], os.environ[OWNER_VARIABLE], command, message[1]])[
        :12
    ]
    with ExitStack() as stack:
        if gpus:
            gpus = stack.enter_context(claim_gpus(gpus, request.process_count))
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        claims = [*map(get_gpu_claim, gpus)]
        socket_path = None
        if not request.is_isolated and request.process_count == 1:
            claim = claims[0] if claims else stack.enter_context(claim_cpu_worker(pool))
            socket_path = worker.get_socket_path(claim, pool)
        for claim in claims:  # another run's worker, or this one's, would hold the GPU's memory
            worker.stop_workers(claim, keep=socket_path)
        if request.process_count > 1:
            rank_command = [*command, RANK_FLAG, *map(str, message)]
            return ranks.run_ranks(rank_command, request.process_count)
        if socket_path:
            return worker.submit_job(socket_path, [*command, SERVE_FLAG], message)
        return _run_job(message).exit_status


def _set_environment(request: JobRequest, thread_count: int) -> None:
    """Libraries read these variables when they are imported."""
    for library in ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = str(max(1, thread_count // request.process_count))
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # else loading starts threads of its own
    # glibc then reuses a step's memory instead of mapping it again.
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**30))
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**32))
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # the indices that nvidia-smi shows
    # Concurrent compilations corrupt these caches on a network file system.
    for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "VLLM_CACHE_ROOT"):
        os.environ.setdefault(name, str(get_runtime_directory() / name.lower()))
    results_directory = Path(request.study_directory).absolute().parent
    os.environ[COMPILE_CACHE_VARIABLE] = str(results_directory / ".compile_cache")
    if not request.is_online:
        os.environ["HF_HUB_OFFLINE"] = "1"
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"


def _run_job(message: tuple[str, int], rank: int = 0) -> worker.Outcome:
    # Most clients only pass their job on, and these imports would double their start-up time.
    from conceptlab.components.loading import locate_user_errors
    from conceptlab.execution.job import StaleRequestError, execute_request

    request = read_request(Path(message[0]))
    with capture_job_output(" ".join([request.rule, *request.wildcards.values()])) as log:
        log.setLevel(logging.WARNING if rank else logging.INFO)
        try:
            with locate_user_errors():
                execute_request(request, message[1], rank)
        except InputError as error:
            log.error("Error: %s", error)
            # After a stale request, the worker may hold changed code or weights.
            return worker.Outcome(1, not isinstance(error, StaleRequestError))
        except SystemExit:
            return worker.Outcome(1, False)
        except BaseException:
            log.exception("Error:")
            return worker.Outcome(1, False)
    return worker.Outcome(0)
