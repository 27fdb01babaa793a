"""The internals that conceptlab.pipeline.snakemake uses. A failure names one that has changed."""

import inspect
import pkgutil
import re

import pytest

from helpers.model_fixtures import ROOT

PLUGIN = "snakemake_executor_plugin_slurm"
# By class: the attributes that are read or replaced.
ATTRIBUTES = {
    "snakemake.api:WorkflowApi": "_workflow",
    "snakemake.workflow:Workflow": (
        "rules get_rule is_rule default_target dag dag_settings execute execution_settings "
        "executor_settings output_settings resource_settings deployment_settings globals "
        "is_main_process localrules main_snakefile non_local_exec overwrite_configfiles persistence"
    ),
    "snakemake.dag:DAG": (
        "forcefiles forcerules get_job_group ignore_incomplete needrun_jobs omitfiles omitrules "
        "targetfiles targetrules untilrules"
    ),
    "snakemake.rules:Rule": "has_wildcards log name output params resources",
    "snakemake.jobs:Job": "is_group is_local output resources rule",
    "snakemake.io:_IOFile": "apply_wildcards match",
    "snakemake.persistence.file:FilePersistence": "_read_locks",
    "snakemake.resources:Resource": "raw with_name",
    "snakemake.settings.types:DAGSettings": "omit_from rerun_triggers until",
    "snakemake.settings.types:ExecutionSettings": "keep_going lock",
    "snakemake.settings.types:OutputSettings": "dryrun nocolor quiet",
    "snakemake.settings.types:ResourceSettings": (
        "_parsed_default_resources _parsed_overwrite_resources cores local_cores"
    ),
    "configargparse:ArgumentParser": "_default_config_files",
    f"{PLUGIN}:Executor": "_report_job_error_threadsafe _submitted_job_clusters",
    f"{PLUGIN}:ExecutorSettings": "no_requeue",
}
# By function: its leading parameters, which a replacement or a positional call relies on.
PARAMETERS = {
    "snakemake.cli:parse_args": "argv",
    "snakemake.io:apply_wildcards": "pattern wildcards",
    "snakemake.io:flag": "value flag_type",
    "snakemake.resources:Resource.cli_evaluator": "name val",
    "snakemake.rules:Rule.expand_input": "self wildcards groupid",
    "snakemake.rules:Rule.is_producer": "self requested_output",
    "snakemake.workflow:Workflow.execute": "self executor_plugin executor_settings",
    f"{PLUGIN}:Executor.check_active_jobs": "self active_jobs",
    f"{PLUGIN}:Executor.print_job_error": "self job_info msg",
    f"{PLUGIN}:Executor.run_job": "self job",
    f"{PLUGIN}:get_min_job_age": "",
    f"{PLUGIN}:get_submit_command": "job",
    f"{PLUGIN}:query_job_status": "command logger",
    f"{PLUGIN}:set_gres_string": "job",
    f"{PLUGIN}.accounts:validate_account": "account logger",
}


@pytest.mark.parametrize("owner", ATTRIBUTES)
def test_the_class_has_its_attributes(owner):
    cls = pkgutil.resolve_name(owner)
    fields = {*dir(cls), *getattr(cls, "__dataclass_fields__", ())}
    assigned = {name for base in cls.__mro__ for name in getattr(base, "__static_attributes__", ())}
    missing = set(ATTRIBUTES[owner].split()) - fields - assigned
    assert not missing, f"{owner} no longer has {sorted(missing)}."


@pytest.mark.parametrize("function", PARAMETERS)
def test_the_function_has_its_parameters(function):
    expected = PARAMETERS[function].split()
    actual = [*inspect.signature(pkgutil.resolve_name(function)).parameters]
    assert actual[: len(expected)] == expected, f"{function} now takes {actual}."


def test_no_other_module_imports_snakemake():
    package = ROOT / "src/conceptlab"
    statement = re.compile(r"^\s*(from|import) snakemake", re.MULTILINE)
    directories = {p.parent for p in package.rglob("*.py") if statement.search(p.read_text())}
    assert directories == {package / "pipeline/snakemake"}
