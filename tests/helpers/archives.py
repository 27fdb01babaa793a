"""Archiving a finished study, and rebuilding its tables from the archive."""

import shutil
import subprocess
import sys

TABLES_COMMAND = [sys.executable, "-c", "from conceptlab.cli import main; main()", "tables"]


def assert_archive_rebuilds_tables(study, directory, *arguments, table_count):
    """Unpack the archive into `directory`/test, and return the command's output."""
    output = study.run("--output", str(directory / "bundle.zip"), *arguments, command="archive")
    shutil.unpack_archive(directory / "bundle.zip", directory)
    assert not [*directory.glob("test/**/*.safetensors"), *directory.glob("test/**/rows.parquet")]
    subprocess.run(TABLES_COMMAND, cwd=directory / "test", check=True)
    tables = [p for p in directory.glob("test/results/test/**/tables/*") if p.suffix != ".json"]
    assert len(tables) >= 3 * table_count
    for path in tables:
        assert (path.parents[1] / "partial" / path.name).read_text() == path.read_text(), path
    return output
