rule find_dataset_overlaps:
    input:
        downloads=[
            fill(path, dataset=name)
            for name in sorted(study.conem.all_datasets)
            for path in get_hub_splits(study.catalog.datasets[name], paths.hub_dataset).values()
        ],
    output:
        overlaps=get_dataset_overlaps_path(paths),
    log:
        paths.get_log("find_dataset_overlaps"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="find_dataset_overlaps.py",
    shell:
        pipeline.command


rule prepare_dataset:
    input:
        unpack(lambda w: get_hub_splits(study.catalog.datasets[w.dataset], paths.hub_dataset)),
    output:
        rows=paths.dataset_rows,
        counts=paths.dataset_counts,
    log:
        paths.get_log("prepare_dataset", "{dataset}"),
    conda:
        "../../envs/conceptlab.yaml"
    resources:
        **pipeline.get_resources(),
    params:
        script="prepare_task.py",
    shell:
        pipeline.command


rule train_concepts:
    input:
        model=paths.conem_model,
        rows=lambda w: grid.list_dataset_rows(w.run),
    output:
        **get_run_files(paths.concept_run),
        curve=get_curve_file(paths.concept_run),
    log:
        paths.get_log("train_concepts", "{run}", "{recipe}"),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="train_concepts.py",
    shell:
        pipeline.command


rule classify_with_concepts:
    input:
        model=paths.conem_model,
        rows=paths.dataset_rows,
        embeddings=lambda w: list_files(get_run_files, grid.list_candidate_runs(w), "embeddings"),
        summary=lambda w: list_files(get_run_files, grid.list_candidate_runs(w), "summary"),
    output:
        **get_result_files(paths.get_classified("{scope}_{choice}")),
    log:
        paths.get_log("classify_with_concepts", "{dataset}", "{scope}_{choice}"),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="classify_with_concepts.py",
    shell:
        pipeline.command


rule classify_with_words:
    input:
        model=paths.conem_model,
        rows=paths.dataset_rows,
    output:
        **get_result_files(paths.get_classified("{baseline}")),
    log:
        paths.get_log("classify_with_words", "{dataset}", "{baseline}"),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="classify_with_words.py",
    shell:
        pipeline.command


rule classify_with_tfidf:
    input:
        model=paths.conem_model,
        rows=paths.dataset_rows,
        training=lambda w: grid.list_dataset_rows(
            COMBINED if w.dataset in study.conem.held_out else w.dataset
        ),
    output:
        **get_result_files(paths.get_classified("tfidf")),
    log:
        paths.get_log("classify_with_tfidf", "{dataset}"),
    conda:
        "../../envs/conceptlab.yaml"
    resources:
        **pipeline.get_resources(),
    params:
        script="classify_with_tfidf.py",
    shell:
        pipeline.command


rule train_probes:
    input:
        model=paths.conem_model,
        embeddings=get_run_files(
            fill(paths.concept_run, run=COMBINED, recipe=study.probes.recipe)
        )["embeddings"],
    output:
        probes=paths.probes,
        control=paths.control_probes,
    log:
        paths.get_log("train_probes"),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="train_probes.py",
    shell:
        pipeline.command
