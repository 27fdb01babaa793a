rule download_base_model:
    output:
        model=paths.base_model,
    log:
        paths.get_log("download_base_model"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="download_model.py",
    shell:
        pipeline.command


rule download_source_model:
    output:
        model=paths.source_model,
    log:
        paths.get_log("download_source_model", "{source}"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="download_model.py",
    shell:
        pipeline.command


rule download_conem_model:
    output:
        model=paths.conem_model,
    log:
        paths.get_log("download_conem_model"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="download_model.py",
    shell:
        pipeline.command


rule download_corpus:
    output:
        train=paths.hub_corpus,
    log:
        paths.get_log("download_corpus", "{domain}"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="download_dataset.py",
    shell:
        pipeline.command


rule collect_corpus:
    output:
        documents=paths.collected,
    log:
        paths.get_log("collect_corpus", "{domain}"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="collect_corpus.py",
    shell:
        pipeline.command


rule download_task:
    output:
        **get_split_files(paths.hub_task),
    log:
        paths.get_log("download_task", "{task}"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="download_dataset.py",
    shell:
        pipeline.command


rule download_dataset:
    output:
        **get_split_files(paths.hub_dataset),
    log:
        paths.get_log("download_dataset", "{dataset}"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="download_dataset.py",
    shell:
        pipeline.command


rule download_ratings:
    output:
        test=paths.hub_ratings,
    log:
        paths.get_log("download_ratings", "{ratings}"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="download_dataset.py",
    shell:
        pipeline.command


rule prepare_benchmark:
    output:
        manifest=paths.benchmark_manifest,
    log:
        paths.get_log("prepare_benchmark", "{benchmark}"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="prepare_benchmark.py",
    shell:
        pipeline.command
