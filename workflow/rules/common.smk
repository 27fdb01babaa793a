from functools import partial

from conceptlab.config.evidence import FILE_TEST_SET
from conceptlab.config.study import COMBINED, GOLD
from conceptlab.errors import InputError
from conceptlab.pipeline.grid import BASE_RUN, format_parent, get_hub_splits, list_files, match_any
from conceptlab.pipeline.held_out import needs_overlap_search
from conceptlab.pipeline.labelled_data import get_dataset_overlaps_path
from conceptlab.pipeline.paths import (
    FIGURE_INPUTS,
    SWEEP_TABLES,
    TABLE_RULES,
    fill,
    get_adapter_files,
    get_benchmark_files,
    get_curve_file,
    get_model_files,
    get_result_files,
    get_run_files,
    get_score_files,
    get_split_files,
    list_figures,
)
from conceptlab.pipeline.snakemake.rules import RESTORE_PREFIX, list_stage_rules
from conceptlab.pipeline.configuration import get_working_directory
from conceptlab.pipeline.workflow import Pipeline

start_directory = Path.cwd()
expand = partial(expand, allow_missing=True)  # keeps a sweep's {point}


workdir: get_working_directory(workflow.overwrite_configfiles)


def exit_on_input_error(function, *args):
    try:
        return function(*args)
    except InputError as error:
        sys.exit(str(error))


def get_report_inputs(parts):
    """Return the inputs of all tables of `parts`, and the loss curves."""
    table_rules = (getattr(rules, name) for part in parts for name in TABLE_RULES[part])
    inputs = {kind: files for each in table_rules for kind, files in each.input.items()}
    if "ncp" in parts:
        inputs["post_training_curves"] = grid.list_curve_files(trained_runs)
        inputs["fine_tuning_curves"] = [*map(get_curve_file, tuned_directories)]
    return inputs


def list_metric_sentences(wildcards):
    has_file = study.catalog.metrics[wildcards.metric].file
    return [] if has_file else [fill(paths.sentences, domain=wildcards.test_set)]


def list_metric_scores(runs):
    """A model is scored on its own domain, and the base on each, unless the metric has a file."""
    return [
        fill(paths.metric_scores, metric=name, parent=format_parent(run), test_set=test_set)
        for name, metric in study.catalog_metrics.items()
        for run in runs
        for domains in [study.trained if run == BASE_RUN else [run.train_domain]]
        for test_set in ([FILE_TEST_SET] if metric.file else domains)
    ]


def check_table_names():
    """Raise if two rules of one report write a table of the same name."""
    table_rules = [getattr(rules, name) for names in TABLE_RULES.values() for name in names]
    files = [Path(path) for each in table_rules for path in each.output]
    names = [path.stem.casefold() for path in files if path.suffix == ".csv"] + [*SWEEP_TABLES]
    for name in study.catalog_metrics:
        if names.count(name.casefold()) > 1:
            raise InputError(f"catalog.metrics: {name!r} is the name of another table.")


def get_sweep_inputs(*kinds):
    return {
        f"{name}/{kind}": pipeline.expand_points(point_inputs[kind], name)
        for name in pipeline.sweep
        for kind in kinds or point_inputs
    }


def list_table_files(part):
    files = [path for name in TABLE_RULES[part] for path in getattr(rules, name).output]
    summaries = (
        [rules.tabulate_sweep, rules.tabulate_selection] if pipeline.sweep and part == "ncp" else []
    )
    return [*pipeline.expand_points(files), *(str(p) for each in summaries for p in each.output)]


def list_part_files(part):
    """Return the tables and figures of `part`, and for `ncp` what no table needs."""
    figures = map(paths.get_figure, list_figures(part, bool(study.tasks)))
    files = [path for figure in figures for path in figure.values()]
    summary = []
    if part == "ncp":
        files += [paths.overlaps] if needs_overlap_search(study) else []
        if pipeline.sweep:
            summary = [
                root_paths.report,
                *expand([*map(str, rules.plot_sweep.output)], figure=["sweep", "verdict"]),
            ]
    else:
        files.append(get_dataset_overlaps_path(paths))
    return [*list_table_files(part), *pipeline.expand_points(files), *summary]


def get_figure_inputs(name):
    inputs = get_report_inputs(["ncp", "probes"])
    return {kind: inputs[kind] for kind in FIGURE_INPUTS[name] or verdict_inputs}


pipeline = exit_on_input_error(Pipeline, workflow, config, start_directory)
study, paths, grid = pipeline.study, pipeline.paths, pipeline.grid


envvars:
    "CONCEPTLAB_RUN",


wildcard_constraints:
    **grid.get_constraints(),
    point=match_any(pipeline.sweep),


onstart:
    exit_on_input_error(pipeline.start_run)


onsuccess:
    exit_on_input_error(pipeline.finish_run, False)


onerror:
    pipeline.finish_run(True)
