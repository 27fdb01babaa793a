"""Write the tables, a figure or the report that compare the points of a sweep."""

from typing import Self

from conceptlab.config.report import ReportConfig, list_blocked_tasks
from conceptlab.execution.job import Job
from conceptlab.pipeline.stage import StageConfig, StageContext


class Config(ReportConfig, StageConfig):
    is_summary = True

    @classmethod
    def from_context(cls, context: StageContext) -> Self:
        failures = list_blocked_tasks(context.study, context.grid.tasks)
        return cls.from_study(context.study, ["ncp"], with_settings=True, failures=failures)


def run(job: Job, config: Config) -> None:
    from conceptlab.report.page import Report
    from conceptlab.report.results import Plan, Results
    from conceptlab.report.sweep import SweepSummary

    if "report" in job.request.outputs:
        page = Report(config, Results(job.inputs)).render_page(job.earlier_code)
        job.get_output("report").write_text(page, encoding="utf-8")
        return
    summary = SweepSummary(Plan.from_config(config), Results(job.inputs))
    if name := job.wildcards.get("figure"):
        summary.plot_figure(name).write(job.output_directory)
    else:
        is_selection = "sweep_selection" in job.request.outputs
        for table in [summary.build_selection_table()] if is_selection else summary.build_tables():
            table.write(job.output_directory, config.contexts["ncp"])
