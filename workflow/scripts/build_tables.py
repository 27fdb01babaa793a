"""Write the tables of the module `conceptlab.report.<name>`, for the rule `tabulate_<name>`."""

from importlib import import_module
from typing import Self

from conceptlab.config.report import ReportConfig
from conceptlab.execution.job import Job
from conceptlab.pipeline.paths import TABLE_MODULES
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(ReportConfig, StageConfig):
    is_summary = True

    module: str

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        name = context.rule.removeprefix("tabulate_")
        part = next(part for part, names in TABLE_MODULES.items() if name in names)
        return cls.from_study(context.study, [part], module=f"conceptlab.report.{name}")

    def list_modules(self) -> list[str]:
        return [self.module]


def run(job: Job, config: Config) -> None:
    from conceptlab.report.results import Plan, Results

    (context,) = config.contexts.values()
    for table in import_module(config.module).build_tables(
        Plan.from_config(config), Results(job.inputs)
    ):
        table.write(job.output_directory, context)
