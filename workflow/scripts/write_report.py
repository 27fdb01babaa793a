"""Write the HTML report of the study's parts, or of one part."""

from typing import Self

from conceptlab.config.report import ReportConfig, list_blocked_tasks
from conceptlab.execution.job import Job
from conceptlab.pipeline.paths import list_table_modules
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(ReportConfig, StageConfig):
    is_summary = True

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        study, part = context.study, context.wildcards.get("part")
        failures = list_blocked_tasks(study, context.grid.tasks)
        return cls.from_study(
            study, [part] if part else study.parts, with_settings=True, failures=failures
        )

    def list_modules(self) -> list[str]:
        return list_table_modules(self.plan.parts)


def run(job: Job, config: Config) -> None:
    from conceptlab.report.page import Report
    from conceptlab.report.results import Results

    page = Report(config, Results(job.inputs)).render_page(job.earlier_code)
    job.get_output("report").write_text(page, encoding="utf-8")
