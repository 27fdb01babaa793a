"""The environments of `envs/`, which take minutes to install: `pytest -m conda`."""

import pytest

from conceptlab.files import read_json
from helpers.studies import Checkout

pytestmark = pytest.mark.conda
ONE_MODEL = {"domains": ["news"], "variants": ["loss_dictionary"], "tasks": ["snli"]}


def test_jobs_in_conda_give_the_tables_of_a_plain_run(tmp_path, model_directory):
    plain, in_conda = (
        Checkout(tmp_path / name, model_directory, **ONE_MODEL) for name in ("plain", "conda")
    )
    plain.run("--cores", "2")
    in_conda.run("--cores", "2", "--sdm", "conda")

    assert in_conda.read_tables() == plain.read_tables()
    assert in_conda.plan("--sdm", "conda", "--cores", "1") == {}
    (installed,) = in_conda.directory.glob(".snakemake/conda/*/conda-meta/python-3*.json")
    versions = {
        read_json(path)["packages"]["python"]
        for path in in_conda.results.rglob("*.provenance.json")
    }
    assert versions == {read_json(installed)["version"]}
