"""Try the study's model on the machine that would train it, for `conceptlab doctor`."""

import socket
import subprocess
from typing import Self

from conceptlab.config.training import PostTraining
from conceptlab.devices.gpus import check_build_tools, query_gpus
from conceptlab.errors import InputError
from conceptlab.execution.job import Job
from conceptlab.files import write_json
from conceptlab.pipeline.environments import get_vllm_python, uses_vllm
from conceptlab.pipeline.stage import DataStatistics, StageConfig, StageContext

VLLM_PROBE = "import torch, vllm; torch.ones(1, device={!r}).item(); print(vllm.__version__)"


class Config(StageConfig):
    runs_model = True

    quantization: str
    training: PostTraining
    vllm_python: str | None

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study = context.study
        return cls(
            quantization=study.quantization,
            training=study.post_training,
            vllm_python=str(get_vllm_python(study)) if uses_vllm(study) else None,
        )

    def estimate_tokens(self, data: DataStatistics) -> float:
        return 11 * 1024  # four steps and three passes, at the CPU's token budget


def probe_vllm(python: str, device: str) -> dict[str, str]:
    command = [python, "-c", VLLM_PROBE.format(device)]
    try:
        process = subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        return {"error": str(error)}
    name, text = ("error", process.stderr) if process.returncode else ("version", process.stdout)
    return {name: text.strip().rpartition("\n")[2]}


def find_compiler_error() -> str | None:
    try:
        check_build_tools()
    except InputError as error:
        return str(error)
    return None


def run(job: Job, config: Config) -> None:
    from conceptlab.execution.session import ModelSession
    from conceptlab.training.diagnosis import run_trial

    training, uses_gpu = config.training, job.request.uses_gpu
    device = "cuda" if uses_gpu else "cpu"
    vllm = config.vllm_python and probe_vllm(config.vllm_python, device)
    session = ModelSession(job, config.quantization, full_weights=training.full_weights)
    base = session.base
    adapter = None if training.full_weights else base.layout.create_adapter(training.lora, 0)
    scorer = session.create_scorer(trainable=adapter)
    trial = run_trial(base, scorer, training, job.checkpoint_directory)
    job.finalizers.append(lambda: job.notes.update(throughput=trial["throughput"]))
    machine = {
        "host": socket.gethostname(),
        "gpus": query_gpus("name") if uses_gpu else [],
        "driver": next(iter(query_gpus("driver_version")), None),
        "dtype": job.request.dtype,
        "compiler_error": find_compiler_error() if uses_gpu else None,
        "vllm": vllm,
        "backend": base.backend_description,
        "compile_error": base.compile_error,
    }
    write_json(job.get_output("diagnosis"), machine | trial)
