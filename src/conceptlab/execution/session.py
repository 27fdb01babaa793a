"""A job's access to its base model, which the worker keeps loaded between jobs."""

import gc
import logging
import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.nn import Module

from conceptlab.config.tracking import Tracking
from conceptlab.config.training import Model
from conceptlab.data.hub import resolve_model_directory
from conceptlab.devices.distributed import join_process_group
from conceptlab.devices.selection import initialize_gpu
from conceptlab.execution.job import Job, read_model
from conceptlab.files import read_json
from conceptlab.modeling.adapters import ADAPTER_WEIGHTS_FILE, read_adapter, write_adapter
from conceptlab.modeling.architectures import estimate_size_billions
from conceptlab.modeling.export import split_stack
from conceptlab.modeling.loading import load_model, load_tokenizer
from conceptlab.modeling.lora import Adapter
from conceptlab.modeling.quantization import get_trained_quantization
from conceptlab.modeling.tokenization import Encoder
from conceptlab.pipeline.paths import get_live_directory
from conceptlab.scoring.resident_model import ResidentModel
from conceptlab.scoring.scorer import Scorer
from conceptlab.store.provenance import PROVENANCE_SUFFIX
from conceptlab.training.metrics import reset_throughput, summarize_throughput
from conceptlab.training.tracking import Tracker

log = logging.getLogger(__name__)
_resident_models: dict[tuple[Any, ...], ResidentModel] = {}  # at most one


def get_pinned_model(job: Job) -> Model:
    return Model.model_validate(read_model(job.request))


@lru_cache(2)
def load_encoder(model: Model) -> Encoder:
    return Encoder(load_tokenizer(resolve_model_directory(model)))


def release_resident_model() -> None:
    if _resident_models:
        _resident_models.clear()
        gc.collect()
        torch.cuda.empty_cache()


class ModelSession:
    """The job's base model under the adapters in `parents`, by default its `adapter` input.

    With `full_weights`, the job gets a trainable fp32 model of its own.
    """

    def __init__(
        self,
        job: Job,
        quantization: str = "none",
        parents: Sequence[Path] | None = None,
        full_weights: bool = False,
    ) -> None:
        self._job, self._model = job, get_pinned_model(job)
        group = join_process_group()
        if job.request.uses_gpu:
            initialize_gpu()
        start_time = time.monotonic()
        parents = list_adapter_directories(job) if parents is None else parents
        if quantization == "nf4":
            quantization = select_nf4_form(parents)
            job.notes["double_quantization"] = quantization == "nf4"
        # After a partial run, an earlier config's full model can be beside the planned adapter.
        planned = job.inputs.get("adapter", [])
        is_adapter = any(parent / ADAPTER_WEIGHTS_FILE in planned for parent in parents[:1])
        base_directory = resolve_model_directory(self._model)
        directory, adapters, external = split_stack(base_directory, parents, is_adapter)
        self.encoder = load_encoder(self._model)
        # Full weights or an external adapter get a model that no other job shares.
        parent_key = job.request.key if len(adapters) < len(parents) else None
        key = (self._model, directory, external, parent_key, quantization, job.request.dtype)
        if full_weights or key not in _resident_models:
            log.info("Loading the base model from %s", directory)
            release_resident_model()
            job.notes["loaded_base_model"] = True
        if full_weights:  # in 16 bits, most updates to a weight would be rounded away
            model = load_model(directory, quantization, job.request.dtype, on_cpu=group.size > 1)
            self.base = ResidentModel(model.float().requires_grad_(), group=group)
        else:
            if key not in _resident_models:
                _resident_models[key] = ResidentModel.load(
                    directory,
                    quantization,
                    job.request.dtype,
                    compile_on_gpu=True,
                    group=group,
                    external_adapter=external,
                )
            self.base = _resident_models[key]
        self._start_up_seconds = time.monotonic() - start_time
        self._start_time = time.monotonic()
        self._frozen = [read_adapter(self.base.layout, adapter) for adapter in adapters]
        reset_throughput(self.base)
        job.finalizers[:] = [self._record_metrics]

    def create_scorer(
        self,
        *,
        trainable: Adapter | None = None,
        trained: Adapter | None = None,
        extra_inputs: Module | None = None,
    ) -> Scorer:
        """Return a scorer with the parents, plus a `trainable` or a frozen `trained` adapter."""
        frozen = [*self._frozen, *([trained] if trained else [])]
        budget = self._job.request.token_budget
        return self.base.create_scorer(
            frozen, trainable, extra_inputs=extra_inputs, token_budget=budget
        )

    def create_tracker(self) -> Tracker:
        request = self._job.request
        root, output = Path(request.study_directory), request.first_output
        name, config = str(output.parent.relative_to(root.parent)), Tracking(**request.tracking)
        return Tracker(get_live_directory(root, output), name, request.key, config)

    def save(self, adapter: Adapter | None) -> None:
        """Write `adapter` to the job's outputs, or else the model's full weights."""
        directory = self._job.output_directory
        if adapter:
            write_adapter(self.base.layout, adapter, directory, self._model.name)
            return
        weights, options = None, StateDictOptions(full_state_dict=True, cpu_offload=True)
        if self.base.group.size > 1:
            weights = get_model_state_dict(self.base.model, options=options)
            for name in self.base.model.all_tied_weights_keys:
                weights.pop(name, None)
        if self.base.group.rank == 0:  # a rule's outputs are fixed, so there is one shard
            self.base.model.save_pretrained(directory, state_dict=weights, max_shard_size=2**60)

    def _record_metrics(self) -> None:
        compile_seconds = self.base.compile_seconds
        seconds = time.monotonic() - self._start_time - compile_seconds
        throughput = summarize_throughput(self.base, seconds)
        log.info("backend=%s %s", self.base.backend_description, _format_fields(throughput))
        self._job.notes |= {
            "billions": estimate_size_billions(self.base.model.config.to_dict()),
            "backend": self.base.backend_description,
            "start_up_seconds": round(self._start_up_seconds + compile_seconds, 2),
            "model_seconds": round(seconds, 2),
            "throughput": throughput,
        }


def _format_fields(fields: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in fields.items() if value is not None)


def select_nf4_form(parents: Sequence[Path]) -> str:
    """An adapter runs on the base that it was trained on, with or without double quantization."""
    paths = (path for parent in parents for path in parent.glob(f"*{PROVENANCE_SUFFIX}"))
    return next((get_trained_quantization(read_json(path)) for path in paths), "nf4")


def list_adapter_directories(job: Job) -> list[Path]:
    return list(dict.fromkeys(path.parent for path in job.inputs.get("adapter", [])))
