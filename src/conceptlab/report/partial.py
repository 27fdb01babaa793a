"""Tables, figures and a report of the results that exist."""

from pathlib import Path

from conceptlab.config.base import BaseConfig
from conceptlab.config.report import ReportConfig
from conceptlab.report.page import Report
from conceptlab.report.results import Results


class ReportSources(BaseConfig):
    """Everything that one report is built from."""

    directory: Path
    """Where its partial form goes."""
    config: ReportConfig
    files: dict[str, list[Path]]
    earlier_code: list[str]
    is_complete: bool


def write_partial_report(sources: ReportSources) -> None:
    config, directory = sources.config, sources.directory
    if not sources.is_complete:
        contexts = {
            part: each.model_copy(
                update={"note": f"Only jobs that had finished are shown. {each.note}".strip()}
            )
            for part, each in config.contexts.items()
        }
        config = config.model_copy(update={"contexts": contexts})
    report = Report(config, Results(sources.files))
    directory.mkdir(parents=True, exist_ok=True)
    for table, context in report.tables:
        table.write(directory, context)
    for figure in report.figures:
        figure.write(directory)
    (directory / "report.html").write_text(
        report.render_page(sources.earlier_code), encoding="utf-8"
    )
