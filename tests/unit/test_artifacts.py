"""Keys, digests, entries, device claims and logs, without a workflow."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from conceptlab.cli import app, main
from conceptlab.cli.planning import build_snakemake_arguments
from conceptlab.errors import InputError
from conceptlab.execution.claims import claim_gpus
from conceptlab.files import hash_file, write_json
from conceptlab.pipeline.job_log import read_log_state
from conceptlab.store import code, digests
from conceptlab.store.artifacts import ArtifactStore, write_view
from conceptlab.store.digests import DigestCache
from conceptlab.store.garbage import delete_garbage, find_garbage
from conceptlab.store.provenance import Provenance
from helpers.studies import append_text


@pytest.fixture
def hash_package(tmp_path, monkeypatch):
    """Return a function that writes modules, and returns the digest of a script's code."""
    monkeypatch.setattr(code, "PACKAGE_DIRECTORY", tmp_path / "conceptlab")
    (tmp_path / "conceptlab/stage").mkdir(parents=True)
    (tmp_path / "conceptlab/__init__.py").touch()
    (tmp_path / "script.py").write_text("def run():\n    from conceptlab.stage.first import f")

    def write_and_hash(**modules):
        for name, text in modules.items():
            (tmp_path / "conceptlab/stage" / f"{name}.py").write_text(text)
        code._describe_file.cache_clear()
        return code.hash_source_files(code.collect_source_files(tmp_path / "script.py"))

    return write_and_hash


@pytest.mark.parametrize(
    "statement",
    [
        "from . import second",
        "from .second import X",
        "from ..stage import second",
        "import conceptlab.stage.second",
        "try:\n    pass\nexcept OSError:\n    from conceptlab.stage import second",
    ],
)
def test_every_form_of_import_is_followed(hash_package, statement):
    before = hash_package(__init__="", first=statement, second="X = 1", unused="Y = 1")
    assert hash_package(unused="Y = 2") == before
    assert hash_package(second='"""Docstring."""\n# comment\nX = (1)\n"""About X."""') == before
    assert hash_package(second="X = 2") != before
    assert hash_package(second="X = 1", __init__="Z = 1") != before


def test_syntax_cache_skips_parsing_and_tolerates_corrupt_records(
    hash_package, tmp_path, monkeypatch
):
    monkeypatch.setenv("CONCEPTLAB_CACHE", str(tmp_path / "cache"))
    expected = hash_package(__init__="", first="from . import second", second="X = 1")
    with monkeypatch.context() as patch:
        patch.delattr(code, "_describe_syntax")
        assert hash_package() == expected
    for record in (tmp_path / "cache/syntax").iterdir():
        record.write_text(record.read_text()[:20])
    assert hash_package() == expected
    monkeypatch.setenv("CONCEPTLAB_CACHE", str(tmp_path / "script.py"))  # not a directory
    assert hash_package() == expected


def test_an_unchanged_large_file_is_hashed_once(tmp_path, monkeypatch):
    path, cache, calls = tmp_path / "weights", DigestCache(tmp_path / "cache"), []
    monkeypatch.setattr(digests, "hash_file", lambda path: calls.append(path) or hash_file(path))
    path.write_bytes(bytes(2**20))
    first, status = cache.get_digest(path, wait=True), path.stat()
    assert DigestCache(tmp_path / "cache").get_digest(path) == first
    assert len(calls) == 1
    path.write_bytes(b"x" * 2**20)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cache.get_digest(path) == hash_file(path) != first


def commit_text(store, text, can_reuse=lambda entry: True):
    with store.create_staging_directory() as staged:
        (staged / "out.txt").write_text(text)
        provenance = {
            "format_version": 2,
            "key": "k",
            "rule": "r",
            "wildcards": {"a": "b/c"},
            "outputs": ["out.txt"],
            "output_digests": {"out.txt": hash_file(staged / "out.txt")},
        }
        return store.commit(staged, Provenance(**provenance), can_reuse)


def test_concurrent_commits_agree_on_one_entry(tmp_path):
    store = ArtifactStore(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        entries = list(pool.map(lambda index: commit_text(store, str(index)), range(32)))
    assert all(entry == entries[0] and entry.is_intact(store.digests) for entry in entries)
    assert store.list_entry_paths() == [entries[0].directory]
    assert not list(store.staging_directory.iterdir())


def test_a_replaced_entry_stays_until_it_is_collected(tmp_path):
    store = ArtifactStore(tmp_path)
    commit_text(store, "old")
    write_view(commit_text(store, "new", lambda entry: False), tmp_path / "study")
    assert sorted((p / "out.txt").read_text() for p in store.list_entry_paths()) == ["new", "old"]
    delete_garbage(store, find_garbage(store, []))
    assert [(p / "out.txt").read_text() for p in store.list_entry_paths()] == ["new"]


def test_a_view_is_a_copy_without_hard_links(tmp_path, monkeypatch):
    def refuse_link(*args):
        raise PermissionError

    store = ArtifactStore(tmp_path)
    monkeypatch.setattr(os, "link", refuse_link)
    write_view(commit_text(store, "text"), tmp_path / "study")
    assert store.read_view(tmp_path / "study/out.txt").is_intact(store.digests)


def test_a_newer_format_is_refused(tmp_path):
    write_json(tmp_path / "out.provenance.json", {"format_version": 3})
    with pytest.raises(InputError, match="format_version=3"):
        ArtifactStore(tmp_path).read_view(tmp_path / "out.txt")


def test_parallel_jobs_claim_different_gpus(tmp_path, monkeypatch):
    def claim(count):
        with claim_gpus(["3", "5"], count) as gpus:
            return gpus

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with ThreadPoolExecutor(2) as pool:
        with claim_gpus(["3", "5"], 1) as first:
            assert (first, pool.submit(claim, 1).result()) == (["3"], ["5"])
            both = pool.submit(claim, 2)
            with pytest.raises(TimeoutError):
                both.result(timeout=0.2)
        assert both.result() == ["3", "5"]


@pytest.mark.parametrize(
    ("host", "is_alive", "age", "last_line", "expected"),
    [
        (None, True, 0, "", "running"),
        (None, False, 0, "", "failed"),
        (None, False, 0, "Finished.", "finished"),
        (None, False, 0, "Finished.\nA warning from a child process", "finished"),
        (None, True, 0, "Failed.", "failed"),
        ("node7", False, 0, "", "running"),
        ("node7", False, 1000, "", "failed"),
    ],
)
def test_log_states(tmp_path, monkeypatch, host, is_alive, age, last_line, expected):
    path = tmp_path / "job.log"
    path.write_text(f"Started key=k host={host or socket.gethostname()} pid=1\n{last_line}\n")
    os.utime(path, (time.time() - age,) * 2)
    monkeypatch.setattr("conceptlab.pipeline.job_log.is_alive", lambda pid: is_alive)
    assert read_log_state(path, "k") == expected
    assert read_log_state(path, "another") is None


def test_a_job_that_ends_while_its_state_is_read_has_not_failed(tmp_path, monkeypatch):
    path = tmp_path / "job.log"
    path.write_text(f"Started key=k host={socket.gethostname()} pid=1\n")
    monkeypatch.setattr(
        "conceptlab.pipeline.job_log.is_alive", lambda pid: append_text(path, "Finished.\n")
    )
    assert read_log_state(path, "k") == "finished"


@pytest.mark.parametrize("name", [command.name for command in app.registered_commands])
def test_every_command_has_its_own_help(name, capsys):
    main([name, "--help"])
    assert capsys.readouterr().out.startswith(f"Usage: conceptlab {name} ")


def test_dotted_settings_are_nested_and_nothing_else_is_changed():
    from snakemake.cli import parse_config

    settings = ["a1.b.c=1e-3", "a1.d=[x, y]", "a1.e=it's: [", "seeds=[1]"]
    arguments = build_snakemake_arguments(["t.x=1", "--config", *settings, "--", "u.y=2"])
    assert (arguments[-8], arguments[-1]) == ("t.x=1", "u.y=2")
    expected = {"a1": {"b": {"c": "1e-3"}, "d": ["x", "y"], "e": "it's: ["}, "seeds": ["1"]}
    assert parse_config(arguments[-6:-2]) == expected
