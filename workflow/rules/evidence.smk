rule read_gold:
    output:
        nouns=fill(paths.nouns, domain=GOLD),
    log:
        paths.get_log("read_gold"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="read_gold.py",
    shell:
        pipeline.command


rule judge_sets:
    input:
        sets=fill(paths.sets, source="{source}", domain=GOLD),
    output:
        quality=paths.quality,
    log:
        paths.get_log("judge_sets", "{source}"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="judge_sets.py",
    shell:
        pipeline.command


rule score_similarity:
    input:
        model=paths.base_model,
        adapter=grid.list_parent_files,
    output:
        correlations=paths.similarity,
    log:
        paths.get_log("score_similarity", "{parent}"),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="score_similarity.py",
    shell:
        pipeline.command


rule read_substitutes:
    output:
        rows=paths.rated_substitutes,
    log:
        paths.get_log("read_substitutes"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="read_judgments.py",
    shell:
        pipeline.command


rule score_substitutes:
    input:
        model=paths.base_model,
        adapter=grid.list_parent_files,
        rows=paths.rated_substitutes,
    output:
        scores=paths.substitute_scores,
    log:
        paths.get_log("score_substitutes", "{parent}"),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="score_metric.py",
    shell:
        pipeline.command


rule read_sentence_pairs:
    input:
        downloads=expand(paths.hub_ratings, ratings=[*study.evidence.hub_ratings]),
    output:
        rows=paths.rated_sentences,
    log:
        paths.get_log("read_sentence_pairs"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="read_judgments.py",
    shell:
        pipeline.command


rule score_sentence_pairs:
    input:
        model=paths.base_model,
        adapter=grid.list_parent_files,
        rows=paths.rated_sentences,
    output:
        scores=paths.sentence_scores,
    log:
        paths.get_log("score_sentence_pairs", "{parent}"),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="score_metric.py",
    shell:
        pipeline.command


rule score_metric:
    input:
        model=paths.base_model,
        adapter=grid.list_parent_files,
        sentences=list_metric_sentences,
    output:
        scores=paths.metric_scores,
    log:
        paths.get_log("score_metric", "{metric}", "{parent}", "on_{test_set}"),
    wildcard_constraints:
        metric=match_any(study.catalog_metrics),
        test_set=match_any([FILE_TEST_SET, *study.trained]),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="score_metric.py",
    shell:
        pipeline.command


rule score_benchmark:
    input:
        model=paths.base_model,
        adapter=grid.list_parent_files,
        manifest=paths.benchmark_manifest,
    output:
        **get_benchmark_files(paths.benchmark),
    log:
        paths.get_log("score_benchmark", "{benchmark}", "{parent}"),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="score_benchmark.py",
    shell:
        pipeline.command
