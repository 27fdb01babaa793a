"""The typed provenance, against the records that earlier releases wrote."""

import pytest

from conceptlab.files import read_json, write_json
from conceptlab.store.artifacts import ArtifactStore
from conceptlab.store.provenance import read_result
from helpers.recorded_studies import extract_study


@pytest.mark.parametrize("format_version", [1, 2])
def test_every_stored_record_is_read_and_written_whole(tmp_path, format_version):
    digests = ArtifactStore(tmp_path).digests
    paths = [*extract_study(format_version, tmp_path).rglob("*provenance.json")]
    assert len(paths) > 20
    for path in paths:
        stored, written = read_json(path), read_result(path, digests).provenance.to_record()
        added = {"key", "dtype", "output_digests"} if format_version == 1 else set()
        assert {name: written[name] for name in written.keys() - added} == stored
        assert [*written["inputs"]] == [*stored["inputs"]]  # `accept` relies on their order


@pytest.mark.parametrize("record", [[], {"format_version": 2}, {"format_version": "2"}])
def test_a_corrupt_record_is_no_result(tmp_path, record):
    write_json(tmp_path / "out.provenance.json", record)
    assert ArtifactStore(tmp_path).read_view(tmp_path / "out.txt") is None
