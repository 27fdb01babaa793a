"""The finished results behind a study's reports, while other jobs may be missing or stale."""

from collections.abc import Iterator
from itertools import starmap
from pathlib import Path

from conceptlab.config.report import ReportConfig
from conceptlab.pipeline.acceptance import describe_code
from conceptlab.pipeline.paths import TABLE_RULES
from conceptlab.pipeline.planner import PlannedJob, Planner
from conceptlab.pipeline.status import find_earlier_release_results
from conceptlab.report.partial import ReportSources


def list_report_sources(planner: Planner) -> Iterator[ReportSources]:
    """Yield the sources of each sweep point's report, and last those of the study's own."""
    rules = {job.rule for job in planner.jobs}
    parts = [part for part, names in TABLE_RULES.items() if rules.intersection(names)]
    parts = parts or [*planner.study.parts]
    reports: dict[str, list[PlannedJob | None]] = {
        name: [planner.plan_output(paths.report)]
        if study.sweep
        else [planner.plan_output(paths.part_report.format(part=part)) for part in parts]
        for name, study, paths in reversed(planner.points.values())
    }
    old_results = find_earlier_release_results(planner)
    for name, jobs in reports.items():
        _, study, paths = planner.points[name]
        files: dict[str, list[Path]] = {}
        earlier_code, is_complete = {*starmap(describe_code, old_results.items())}, True
        for job in filter(None, jobs):
            earlier_code.update(job.earlier_code)
            for kind, names in job.definition.inputs.items():
                producers = map(job.producers.__getitem__, names)
                results = zip(
                    names, (p.result or old_results.get(p) for p in producers), strict=True
                )
                files[kind] = [each.directory / Path(path).name for path, each in results if each]
                is_complete &= len(files[kind]) == len(names)
        yield ReportSources(
            directory=Path(paths.partial),
            config=ReportConfig.from_study(
                study, ["ncp"] if study.sweep else parts, with_settings=True
            ),
            files=files,
            earlier_code=sorted(earlier_code),
            is_complete=is_complete,
        )
