"""Load a task of lm-evaluation-harness once, so that offline jobs find its data in the cache."""

from importlib.metadata import version
from pathlib import Path

from conceptlab.execution.job import Job
from conceptlab.files import write_json
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(StageConfig):
    @classmethod
    def list_files(cls, context: StageContext) -> dict[str, list[Path]]:
        return context.study.list_benchmark_files()

    def needs_network(self) -> bool:
        return True


def run(job: Job, config: Config) -> None:
    from conceptlab.integrations.harness import create_task_manager, load_task_digest

    name = job.wildcards["benchmark"]
    digest = load_task_digest(name, create_task_manager(name, job.files["definitions"]))
    write_json(job.get_output("manifest"), {"documents": digest, "lm_eval": version("lm_eval")})
