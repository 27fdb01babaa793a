rule prepare_task:
    input:
        unpack(lambda w: get_hub_splits(study.catalog.tasks[w.task], paths.hub_task)),
    output:
        rows=paths.task_rows,
        counts=paths.task_counts,
    log:
        paths.get_log("prepare_task", "{task}"),
    conda:
        "../../envs/conceptlab.yaml"
    resources:
        **pipeline.get_resources(),
    params:
        script="prepare_task.py",
    shell:
        pipeline.command


rule evaluate_untuned:
    input:
        model=paths.base_model,
        rows=paths.task_rows,
    output:
        **get_result_files(paths.untuned),
    log:
        paths.get_log("evaluate_untuned", "{task}"),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="fine_tune.py",
    shell:
        pipeline.command


rule fine_tune:
    input:
        model=paths.base_model,
        adapter=grid.list_parent_files,
        rows=paths.task_rows,
    output:
        **get_adapter_files(paths.fine_tuned),
        **get_result_files(paths.fine_tuned),
        curve=get_curve_file(paths.fine_tuned),
    log:
        paths.get_log("fine_tune", "{task}", "{model}", "seed{seed}"),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="fine_tune.py",
    shell:
        pipeline.command
