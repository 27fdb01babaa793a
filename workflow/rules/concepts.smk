rule ask_for_synonyms:
    input:
        unpack(grid.get_source_model),
        nouns=paths.nouns,
    output:
        replies=paths.replies,
    log:
        paths.get_log("ask_for_synonyms", "{source}", "{domain}"),
    wildcard_constraints:
        domain=match_any([*study.domains, GOLD]),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="ask_for_synonyms.py",
    shell:
        pipeline.command


rule rank_substitutes:
    input:
        nouns=paths.nouns,
        model=paths.source_model,
    output:
        ranking=paths.ranking,
    log:
        paths.get_log("rank_substitutes", "{source}", "{domain}"),
    wildcard_constraints:
        domain=match_any([*study.domains, GOLD]),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="rank_substitutes.py",
    shell:
        pipeline.command


rule build_sets:
    input:
        unpack(grid.get_source_inputs),
        nouns=paths.nouns,
    output:
        sets=paths.sets,
    log:
        paths.get_log("build_sets", "{source}", "{domain}"),
    wildcard_constraints:
        domain=match_any([*study.domains, GOLD]),
    conda:
        "../../envs/conceptlab.yaml"
    resources:
        **pipeline.get_resources(),
    params:
        script="build_sets.py",
    shell:
        pipeline.command


rule sample_distractors:
    input:
        sets=paths.sets,
    output:
        distractors=paths.distractors,
    log:
        paths.get_log("sample_distractors", "{source}", "{domain}"),
    wildcard_constraints:
        domain=match_any(study.domains),
    conda:
        "../../envs/conceptlab.yaml"
    resources:
        **pipeline.get_resources(),
    params:
        script="sample_distractors.py",
    shell:
        pipeline.command
