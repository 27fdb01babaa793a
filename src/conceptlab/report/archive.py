"""A bundle of a finished study, from which its tables can be rebuilt without data or models."""

import json
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd
import yaml

from conceptlab.components.reference import PACKAGE_DIRECTORY, Component
from conceptlab.config.report import describe_settings, redact_credentials
from conceptlab.errors import InputError
from conceptlab.files import hash_file, read_json, write_atomically
from conceptlab.pipeline.paths import ARCHIVE_MANIFEST, STUDY_FILE
from conceptlab.pipeline.planner import Planner
from conceptlab.report.finished import list_report_sources
from conceptlab.report.partial import ReportSources
from conceptlab.store.code import collect_component_files
from conceptlab.store.provenance import FORMAT_VERSION, get_provenance_path

# Their outputs are whole data sets, or chat replies. Tables need only their counts.
OMITTED_RULES = (
    *("download_corpus", "collect_corpus", "download_task", "download_dataset", "download_ratings"),
    *("prepare_task", "prepare_dataset", "read_substitutes", "read_sentence_pairs"),
    *("read_benchmark_texts", "ask_for_synonyms"),
)
COMPONENT_DIRECTORY = "components"
README = """\
# The conceptlab study {study}

Open `results/{study}/report.html`. With conceptlab installed, `conceptlab tables` rebuilds the
tables, figures and report from the per-row results, into `results/{study}/partial/`.
It runs no code of this archive.

`conceptlab.yaml` is the resolved config. Each `*.provenance.json` records a job's settings, inputs
and package versions, and `{manifest}` has all versions and each file's SHA-256.

{texts}
"""


def write_archive(planner: Planner, path: Path, with_adapters: bool) -> str:
    """Write the zip file `path`, and return the description of the texts in it."""
    if path.exists():
        raise InputError(f"{path} already exists. Name another file with --output.")
    jobs, results_directory = [*planner.jobs], planner.store.directory.parent
    if pending := Counter(job.rule for job in jobs if not job.result):
        raise InputError(
            f"{pending.total()} jobs are missing or stale ({', '.join(pending)}). Run the study "
            "first, after `conceptlab accept` if only the code has changed."
        )

    def get_name(view: Path | str) -> Path:
        return "results" / Path(view).relative_to(results_directory)

    files: dict[Path, Path] = {}  # by name in the archive
    records, versions = {}, dict[str, list[str]]()
    for job in jobs:
        assert job.result
        records[get_provenance_path(get_name(job.first_output))] = job.result.provenance.to_record()
        for package, version in job.result.provenance.packages.items():
            versions[package] = sorted({version, *versions.get(package, [])})
        for name in map(get_name, job.definition.output_paths):
            is_omitted = job.rule in OMITTED_RULES and name.name != "counts.json"
            if not is_omitted and (with_adapters or name.suffix != ".safetensors"):
                files[name] = job.result.directory / name.name
    names = {source: name for name, source in files.items()}
    reports = [
        each.model_copy(
            update={
                "directory": get_name(each.directory),
                "files": {kind: [names[p] for p in paths] for kind, paths in each.files.items()},
            }
        )
        for each in list_report_sources(planner)
    ]
    component_files = locate_component_files(
        component for job in jobs for component in job.config.list_components()
    )
    files |= component_files
    manifest = {
        "format_version": FORMAT_VERSION,
        "versions": versions,
        "digests": {str(name): hash_file(source) for name, source in files.items()},
        "components": {str(name): str(source) for name, source in component_files.items()},
        "reports": [each.model_dump(mode="json") for each in reports],
    }
    study, texts = planner.study.study, _describe_texts(files)
    documents = {
        "README.md": README.format(study=study, manifest=ARCHIVE_MANIFEST, texts=texts),
        STUDY_FILE: yaml.safe_dump(
            describe_settings(planner.study), sort_keys=False, allow_unicode=True
        ),
        ARCHIVE_MANIFEST: json.dumps(manifest, indent=2),
        **{str(n): json.dumps(redact_credentials(r), indent=2) for n, r in records.items()},
    }
    with (
        write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for document_name, text in documents.items():
            archive.writestr(f"{study}/{document_name}", text)
        for name, source in files.items():
            archive.write(source, study / name)
    return texts


def locate_component_files(components: Iterable[Component]) -> dict[Path, Path]:
    """Return the files of the user's components and their local imports, by name in the archive.

    Each import root gets a numbered directory, since two can have modules of one name.
    """
    files: dict[Path, Path] = {}
    directories: dict[Path, Path] = {}
    for component in dict.fromkeys(each for each in components if not each.is_built_in):
        root = component.import_root
        directories.setdefault(root, Path(COMPONENT_DIRECTORY, str(len(directories) + 1)))
        for path in (Path(file.path) for file in collect_component_files(component).values()):
            if not path.is_relative_to(PACKAGE_DIRECTORY):
                files[directories[root] / path.relative_to(root)] = path
    return files


def _describe_texts(files: Mapping[Path, Path]) -> str:
    texts: dict[str, set[str]] = {}
    for name, source in files.items():
        if name.name == "predictions.parquet":
            rows = pd.read_parquet(source)
            if "texts" in rows:
                data = rows.task.iloc[0] if "task" in rows else rows.dataset.iloc[0]
                texts.setdefault(f"test rows of {data}, with their labels", set()).update(
                    map(str, rows.texts)
                )
        elif name.match("corpora/*/sentences.parquet") or name.match("corpora/gold/nouns.parquet"):
            description = f"sentences of {name.parent.name}, training included, with their sets"
            rows = pd.read_parquet(source)
            texts.setdefault(description, set()).update(rows.sentence)
            if "messages" in rows:
                description = f"whole documents or conversations of {name.parent.name}, unabridged"
                texts.setdefault(description, set()).update(rows.messages.dropna())
    lines = [f"- {len(each):,} {description}" for description, each in texts.items()]
    lines += [
        f"- the code of {source}, as {name}"
        for name, source in files.items()
        if name.is_relative_to(COMPONENT_DIRECTORY)
    ]
    return "\n".join(
        [
            "It contains these texts. Check that you may share them:",
            "",
            *lines,
            "",
            "It also has the config's prompts, notes and file paths. It has no other text of the "
            "data files, and no log or key.",
        ]
    )


def read_archived_sources() -> list[ReportSources]:
    """Return the reports of the archive in the current directory, after verifying their files."""
    manifest = read_json(Path(ARCHIVE_MANIFEST))
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"The archive has format_version={manifest['format_version']}. Upgrade conceptlab."
        )
    reports = [*map(ReportSources.model_validate, manifest["reports"])]
    for report in reports:
        paths = [path for each in report.files.values() for path in each]
        names = [report.directory, *paths]
        if outside := [p for p in names if not p.resolve().is_relative_to(Path.cwd().resolve())]:
            raise InputError(f"The archive's manifest names {outside[0]}, which is outside it.")
        for path in paths:
            if not path.is_file() or hash_file(path) != manifest["digests"][str(path)]:
                raise InputError(f"{path} is missing or differs from the archived file.")
    return reports
