"""Write one figure of the report as PDF and SVG."""

from typing import Self

from conceptlab.config.report import ReportConfig
from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(ReportConfig, StageConfig):
    is_summary = True

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        return cls.from_study(context.study, [])


def run(job: Job, config: Config) -> None:
    from conceptlab.report.figures import plot_figure
    from conceptlab.report.results import Plan, Results

    name = job.wildcards["figure"]
    plot_figure(name, Plan.from_config(config), Results(job.inputs)).write(job.output_directory)
