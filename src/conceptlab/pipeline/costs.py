"""Estimates of each job's time, memory and disk use, for `conceptlab plan` and for SLURM."""

from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import fmean, median
from typing import Literal, NamedTuple

from conceptlab.data.hub import read_model_config
from conceptlab.devices.memory import ModelShape
from conceptlab.errors import InputError
from conceptlab.files import read_json
from conceptlab.modeling.architectures import estimate_size_billions
from conceptlab.pipeline.planner import PlannedJob, Planner
from conceptlab.pipeline.requests import get_model
from conceptlab.pipeline.resolution import has_gpus
from conceptlab.pipeline.stage import DataStatistics

# Assumed until a job has recorded its own throughput: an A100 at a third of its peak, and one core.
ASSUMED_GPU_TFLOPS, ASSUMED_TFLOPS_PER_THREAD = 100, 0.04
ASSUMED_JOB_SECONDS = 3
ASSUMED_COMPILE_SECONDS = 90
LAUNCH_SECONDS = 0.3
SAMPLED_ENTRIES = 8
# A request covers start-up and this multiple of the estimate. A retry raises it further.
REQUEST_MARGIN, MIN_REQUEST_MINUTES = 3, 5
BASE_MEMORY_GB = 4
GPU_RUNTIME_MEMORY_GB = 8  # Host memory of the CUDA libraries and Inductor's compile processes.
PLANNED_PACK_NODES = 1024  # A job's packs grow with the GPU, so its estimate assumes this size.
VLLM_CACHE_TOKENS, VLLM_MEMORY_FRACTION = 8192, 0.9
Stage = tuple[str, str | None]  # a rule, and the key of its model


class Cost(NamedTuple):
    tokens: float
    seconds: float
    start_up_seconds: float
    """Loading and compiling the model, once for each worker."""
    uses_gpu: bool
    memory_gb: float
    gpu_memory_gb: float
    gpu_weights_gb: float
    disk_bytes: float
    basis: Literal["measured", "this site", "assumed", "unknown size"]
    """Whose throughput `seconds` comes from: the stage's jobs', other jobs' or `doctor`'s, or none.
    Without the model's size, only `tokens` holds."""


class ModelSize(NamedTuple):
    billions: float
    shape: ModelShape


class CostModel:
    """Scales the measurements of the study's finished jobs, else those of the store, by tokens."""

    def __init__(self, planner: Planner, is_cluster: bool, is_online: bool = False) -> None:
        self._is_online = is_online
        self.size_notes: dict[str, str] = {}
        """For each model whose config.json is not at hand, where its size comes from."""
        self._planner, self._compute = planner, planner.study.compute
        self._has_gpus = has_gpus(planner.study, is_cluster) or (
            self._compute.gpu and planner.dtype == "bfloat16"
        )
        self._jobs = {
            _get_job_id(job.rule, job.definition.wildcards | {"point": job.point.name}): job
            for job in planner.jobs
        }
        self._finished: dict[Stage, list[PlannedJob]] = defaultdict(list)
        for job in planner.jobs:
            if job.result and job.result.provenance.diverged is None:
                self._finished[_get_stage(job)].append(job)
        for method in (
            "estimate_cost",
            "_summarize_finished_jobs",
            "_get_site_tflops",
            "_get_size",
        ):
            setattr(self, method, cache(getattr(self, method)))

    def estimate_request(self, rule: str, wildcards: dict[str, str]) -> tuple[float, float]:
        """Return the megabytes and minutes to request from a cluster."""
        cost = self.estimate_cost(self._jobs[_get_job_id(rule, wildcards)])
        minutes = MIN_REQUEST_MINUTES + REQUEST_MARGIN * cost.seconds / 60
        return (
            1000 * cost.memory_gb * self._compute.memory_factor,
            minutes * self._compute.time_factor,
        )

    def estimate_cost(self, job: PlannedJob) -> Cost:
        tokens = self._estimate_tokens(job)
        size = self._get_size(job.model_job) if job.dtype and job.model_job else None
        billions = size.billions if size else 0
        uses_gpu = bool(job.dtype) and self._has_gpus
        writes_model = job.definition.outputs.get("weights", [""])[0].endswith("/model.safetensors")
        is_full = writes_model and job.rule == "post_train"
        is_nf4 = getattr(job.config, "quantization", "") == "nf4"
        dtype_bytes, rank_count = 2 if job.dtype == "bfloat16" else 4, self._compute.gpus_per_job
        weights_gb = gpu_gb = 0.0
        if size and uses_gpu:
            shape = size.shape
            # Full weights take 16 bytes each with AdamW. Sharded NF4 weights are dequantized.
            weight_bytes = shape.count_weight_bytes(
                16 if is_full else dtype_bytes, is_nf4 and rank_count == 1
            )
            if job.config.needs_vllm():
                weights_gb = weight_bytes / 1e9
                other_bytes = shape.count_generation_bytes(VLLM_CACHE_TOKENS, dtype_bytes)
                gpu_gb = (weights_gb + other_bytes / 1e9) / VLLM_MEMORY_FRACTION
            else:
                weights_gb = weight_bytes / 1e9 / rank_count
                pack_bytes = shape.count_pack_bytes(PLANNED_PACK_NODES, dtype_bytes, False)
                gpu_gb = weights_gb + pack_bytes / 1e9
        cpu_gb = billions * (16 if is_full else 4) / rank_count + min(12, 8 * billions)
        host_gb = rank_count * (GPU_RUNTIME_MEMORY_GB + 3 * billions if uses_gpu else 1.5 * cpu_gb)
        if is_full and uses_gpu:
            host_gb += 12 * billions  # a checkpoint's weights and moments
        # An adapter of the default rank has about 0.5% of the weights, in fp32.
        fraction = 1 if writes_model else 0.005 if "weights" in job.definition.outputs else 0
        site_tflops = self._get_site_tflops(billions)
        threads = self._compute.threads
        assumed = ASSUMED_GPU_TFLOPS if self._has_gpus else ASSUMED_TFLOPS_PER_THREAD * threads
        is_unknown = job.dtype and job.model_job and not size
        cost = Cost(
            tokens,
            ASSUMED_JOB_SECONDS + 2 * billions * tokens / 1000 / (site_tflops or assumed),
            (10 + 3 * billions + ASSUMED_COMPILE_SECONDS * uses_gpu) if job.dtype else 0,
            uses_gpu,
            BASE_MEMORY_GB + host_gb,
            gpu_gb,
            weights_gb,
            1e5 + 4e9 * billions * fraction,
            "unknown size" if is_unknown else "this site" if site_tflops else "assumed",
        )
        if not self._finished[_get_stage(job)]:
            return cost
        mean_seconds, mean_tokens, start_up_seconds, disk_bytes = self._summarize_finished_jobs(
            _get_stage(job)
        )
        return cost._replace(
            seconds=LAUNCH_SECONDS + mean_seconds * (tokens / mean_tokens if mean_tokens else 1),
            start_up_seconds=start_up_seconds,
            disk_bytes=disk_bytes,
            basis="measured",
        )

    def _summarize_finished_jobs(self, stage: Stage) -> tuple[float, float, float, float]:
        """Return the mean seconds and estimated tokens, start-up and bytes of the finished jobs."""
        jobs = self._finished[stage]
        results = [job.result for job in jobs if job.result]
        records = [result.provenance for result in results]
        seconds = [r.seconds if r.model_seconds is None else r.model_seconds for r in records]
        files = [results[0].directory / name for name in results[0].output_digests]
        return (
            fmean(seconds),
            fmean(map(self._estimate_tokens, jobs)),
            max(record.seconds - each for record, each in zip(records, seconds, strict=True)),
            sum(path.stat().st_size for path in files),
        )

    def _estimate_tokens(self, job: PlannedJob) -> float:
        study = job.point.study
        sentences, rows = study.sentences, study.task_rows
        data = DataStatistics(
            sentences.train, sentences.validation, sentences.test, rows.validation, rows.test
        )
        for upstream in job.upstream:
            if upstream.result:
                data = data._replace(**upstream.result.provenance.statistics)
        return job.config.estimate_tokens(data)

    def _get_site_tflops(self, billions: float) -> float | None:
        """Return what recent jobs of any study reached with this dtype and a similar model.

        `doctor` runs only full packs, so its rate counts only until there are real jobs.
        """
        store = self._planner.store
        for rules in (["fine_tune", "post_train"], ["check_machine"]) if billions else ():
            paths = [path for rule in rules for path in store.list_entry_paths(rule)]
            recent = sorted(paths, key=lambda path: path.stat().st_mtime)[-SAMPLED_ENTRIES:]
            records = [entry.provenance for entry in map(store.read_entry, recent) if entry]
            if rates := [
                record.throughput["tflops_per_second"]
                for record in records
                if 0.5 <= (record.billions or 0) / billions <= 2
                and record.dtype == self._planner.dtype
            ]:
                return float(median(rates))
        return None

    def _get_size(self, download_job: PlannedJob) -> ModelSize | None:
        model, cause = get_model(download_job), "it has not been downloaded"
        try:
            if directory := model.local_directory or find_cached_snapshot(model.name):
                config = read_json(directory / "config.json")
            else:
                config = read_model_config(model) if self._is_online else None
            if config and (billions := estimate_size_billions(config)):
                return ModelSize(billions, ModelShape.from_config(config))
            cause = "its config.json gives no sizes" if config else cause
        except (OSError, ValueError, InputError) as error:
            cause = str(error).partition(". Check")[0]
        if download_job.result and (billions := download_job.result.provenance.billions or 0):
            return ModelSize(billions, ModelShape.from_billions(billions))
        billions = model.parse_size_billions()
        size = f"taken from its name, {billions:g} billion parameters" if billions else "unknown"
        self.size_notes[model.name] = f"The size of {model.name} is {size} ({cause})."
        return ModelSize(billions, ModelShape.from_billions(billions)) if billions else None


def _get_stage(job: PlannedJob) -> Stage:
    return job.rule, job.model_job.key if job.model_job else None


def _get_job_id(rule: str, wildcards: dict[str, str]) -> tuple[object, ...]:
    return rule, *sorted(({"point": ""} | wildcards).items())


def find_cached_snapshot(name: str, revision: str | None = None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        path = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:  # not a hub id
        return None
    return Path(path).parent if isinstance(path, str) else None
