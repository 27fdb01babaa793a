"""`conceptlab tables`."""

from contextlib import chdir

import typer

from conceptlab.cli.planning import find_nearest_file, plan_workflow
from conceptlab.pipeline.paths import ARCHIVE_MANIFEST


def write_partial_tables(context: typer.Context) -> None:
    """Write tables, figures and a report of the finished jobs to partial/.

    Takes the arguments of the run that it is about, and can run beside it. In an unpacked archive,
    it needs no argument, data or model.
    """
    from conceptlab.report.archive import read_archived_sources
    from conceptlab.report.finished import list_report_sources
    from conceptlab.report.partial import write_partial_report

    if manifest := find_nearest_file(ARCHIVE_MANIFEST):
        with chdir(manifest.parent):
            for sources in read_archived_sources():
                write_partial_report(sources)
    else:
        with plan_workflow(context.args) as (_, planner):
            for sources in list_report_sources(planner):
                write_partial_report(sources)
    print(f"Wrote the tables and report.html of the finished jobs to {sources.directory}")
