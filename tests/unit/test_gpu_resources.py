"""The resources that the SLURM profile gives to planned jobs, read from a dry run."""

import re
import subprocess
import sys

import yaml

from conceptlab.pipeline.snakemake.api import parse_arguments
from conceptlab.pipeline.snakemake.slurm import list_profile_placements
from helpers.model_fixtures import ROOT

SITE = {"slurm_account": "nlp", "slurm_partition": "cpu"}
GPU_SITE = SITE | {"gpu_job_slurm_partition": "all", "gpu_job_gres": "'gpu:1'"}


def write_profile(directory, defaults, overrides):
    profile = yaml.safe_load((ROOT / "slurm/config.yaml").read_text())
    profile |= {"default-resources": defaults} | ({"set-resources": overrides} if overrides else {})
    (directory / "config.yaml").write_text(yaml.safe_dump(profile))
    return ["--snakefile", str(ROOT / "Snakefile"), "--profile", str(directory)]


def run_dry(directory, defaults, overrides, *targets):
    command = [sys.executable, "-m", "snakemake", *write_profile(directory, defaults, overrides)]
    command += ["--dry-run", "--nocolor", *targets]
    return subprocess.run(
        command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def parse_resources(output):
    """Return the rule and the resources of each job that is submitted."""
    jobs = re.findall(r"^ *rule (\w+):\n(?: +\S.*\n)*? +resources: (.*)", output, re.MULTILINE)
    return [(rule, dict(re.findall(r"(\w+)=([^,]*)", text))) for rule, text in jobs]


def test_every_model_job_gets_the_gpu_resources_unless_its_rule_overrides_them(tmp_path):
    overrides = {"fine_tune": {"runtime": 77}, "train_probes": {"slurm_partition": "small"}}
    process = run_dry(tmp_path, GPU_SITE, overrides, "all", "doctor")
    assert not process.returncode, process.stdout[-3000:]
    jobs = parse_resources(process.stdout)
    gpu_rules = {rule for rule, resources in jobs if "gpu" in resources}
    assert {"check_machine", "post_train", "score_concept_ranking", "train_probes"} <= gpu_rules
    assert "build_sets" in dict(jobs).keys() - gpu_rules
    for rule, resources in jobs:
        expected = ("all", "gpu:1") if rule in gpu_rules else ("cpu", None)
        expected = ("small", "gpu:1") if rule == "train_probes" else expected
        assert (resources["slurm_partition"], resources.get("gres")) == expected, rule
        assert resources["slurm_account"] == "nlp"
    assert dict(jobs)["fine_tune"]["runtime"] == "77"


def test_a_profile_that_omits_a_gpu_rule_is_refused_with_the_upgrade_step(tmp_path):
    overrides = {rule: {"slurm_partition": "gpu"} for rule in ("post_train", "score_perplexity")}
    process = run_dry(tmp_path, SITE, overrides, "doctor")
    assert process.returncode
    assert re.search("not for check_machine.*set gpu_job_slurm_partition once", process.stdout)


def test_doctor_lists_every_placement_of_the_profile(tmp_path):
    arguments = write_profile(tmp_path, GPU_SITE, {"post_train": {"slurm_partition": "long"}})
    expected = {("nlp", "cpu"), ("nlp", "all"), ("nlp", "long")}
    assert list_profile_placements(parse_arguments(arguments)) == expected


def test_the_shipped_profile_has_the_gpu_partition():
    profile = yaml.safe_load((ROOT / "slurm/config.yaml").read_text())
    assert profile["default-resources"].keys() == {*SITE, "gpu_job_slurm_partition"}
