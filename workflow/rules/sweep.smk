# Every other rule has the wildcard {point} in a sweep. These summarize all points.
root_paths = pipeline.root_paths
point_inputs = verdict_inputs | {
    "validation": expand(paths.validation, parent=parents[1:]),
    "metrics": list_files(get_result_files, tuned_directories, "metrics"),
    "post_training_curves": grid.list_curve_files(trained_runs),
    "fine_tuning_curves": [*map(get_curve_file, tuned_directories)],
}

if pipeline.sweep:

    rule tabulate_sweep:
        input:
            **get_sweep_inputs(),
        output:
            **root_paths.get_tables("verdict", "tradeoffs", "seed_values", "power", "sweep"),
        log:
            root_paths.get_log("tabulate_sweep"),
        localrule: True
        conda:
            "../../envs/conceptlab.yaml"
        params:
            script="summarize_sweep.py",
        shell:
            pipeline.command

    rule tabulate_selection:
        input:
            **get_sweep_inputs("validation", "metrics", "fine_tuning_curves"),
        output:
            **root_paths.get_tables("sweep_selection"),
        log:
            root_paths.get_log("tabulate_selection"),
        localrule: True
        conda:
            "../../envs/conceptlab.yaml"
        params:
            script="summarize_sweep.py",
        shell:
            pipeline.command

    rule plot_sweep:
        input:
            **get_sweep_inputs(),
        output:
            **root_paths.get_figure("{figure}"),
        log:
            root_paths.get_log("plot_sweep", "{figure}"),
        wildcard_constraints:
            figure="sweep|verdict",
        localrule: True
        conda:
            "../../envs/conceptlab.yaml"
        params:
            script="summarize_sweep.py",
        shell:
            pipeline.command

    rule write_sweep_report:
        input:
            **get_sweep_inputs(),
        output:
            report=root_paths.report,
        log:
            root_paths.get_log("write_sweep_report"),
        localrule: True
        conda:
            "../../envs/conceptlab.yaml"
        params:
            script="summarize_sweep.py",
        shell:
            pipeline.command
