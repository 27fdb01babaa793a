"""Archiving a finished study, and rebuilding its tables from the archive."""

import shutil
import subprocess

from helpers.model_fixtures import ROOT
from helpers.processes import CONCEPTLAB_COMMAND, RUN_TIMEOUT_SECONDS, build_environment

TABLES_COMMAND = [*CONCEPTLAB_COMMAND, "tables"]


def assert_archive_rebuilds_tables(study, directory, *arguments, table_count):
    """Unpack the archive into `directory`/test, and return the command's output."""
    output = study.run("--output", str(directory / "bundle.zip"), *arguments, command="archive")
    shutil.unpack_archive(directory / "bundle.zip", directory)
    assert not [*directory.glob("test/**/*.safetensors"), *directory.glob("test/**/rows.parquet")]
    subprocess.run(
        TABLES_COMMAND,
        cwd=directory / "test",
        env=build_environment(ROOT / "src", "copy"),
        check=True,
        timeout=RUN_TIMEOUT_SECONDS,
    )
    tables = [p for p in directory.glob("test/results/test/**/tables/*") if p.suffix != ".json"]
    assert len(tables) >= 3 * table_count
    for path in tables:
        assert (path.parents[1] / "partial" / path.name).read_text() == path.read_text(), path
    return output
