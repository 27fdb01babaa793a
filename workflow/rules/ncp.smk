rule post_train:
    input:
        model=paths.base_model,
        sentences=paths.sentences,
        sets=grid.list_training_sets,
    output:
        **paths.get_parent_files(paths.adapter),
        curve=get_curve_file(paths.adapter),
    log:
        paths.get_log("post_train", "{domain}", "{variant}", "seed{seed}"),
    wildcard_constraints:
        variant=match_any(grid.list_variants(None)),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="post_train.py",
    shell:
        pipeline.command


rule import_adapter:
    input:
        model=paths.base_model,
    output:
        **get_adapter_files(paths.adapter),
    log:
        paths.get_log("import_adapter", "{domain}", "{variant}", "seed{seed}"),
    wildcard_constraints:
        variant=match_any(grid.list_variants("adapter")),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="import_model.py",
    shell:
        pipeline.command


rule import_model:
    input:
        model=paths.base_model,
    output:
        **get_model_files(paths.adapter),
    log:
        paths.get_log("import_model", "{domain}", "{variant}", "seed{seed}"),
    wildcard_constraints:
        variant=match_any(grid.list_variants("full_model")),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="import_model.py",
    shell:
        pipeline.command


rule score_perplexity:
    input:
        model=paths.base_model,
        adapter=grid.list_parent_files,
        sentences=paths.sentences,
        sets=expand(paths.sets, source=study.scored_sources),
    output:
        **get_score_files(paths.perplexity),
    log:
        paths.get_log("score_perplexity", "{parent}", "on_{domain}"),
    wildcard_constraints:
        domain=match_any(study.domains),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="score_perplexity.py",
    shell:
        pipeline.command


rule compare_next_words:
    input:
        model=paths.base_model,
        adapter=grid.list_adapter_files(grid.list_next_word_runs()),
    output:
        next_words=paths.next_words,
    log:
        paths.get_log("compare_next_words"),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="compare_next_words.py",
    shell:
        pipeline.command


rule score_concept_ranking:
    input:
        model=paths.base_model,
        adapter=grid.list_parent_files,
        distractors=expand(paths.distractors, source=study.ranked_sources),
    output:
        targets=paths.concept_ranking,
    log:
        paths.get_log("score_concept_ranking", "{parent}", "on_{domain}"),
    wildcard_constraints:
        domain=match_any(study.domains),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="score_metric.py",
    shell:
        pipeline.command


rule score_validation:
    input:
        unpack(grid.get_validation_inputs),
        model=paths.base_model,
        adapter=grid.list_parent_files,
    output:
        scores=paths.validation,
    log:
        paths.get_log("score_validation", "{parent}"),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="score_validation.py",
    shell:
        pipeline.command
