trained_runs = grid.list_runs(study.trained)
score_directories = grid.list_perplexity_directories([BASE_RUN, *trained_runs])
tuned_directories = grid.list_tuned_directories(study.trained, with_base=True)
task_directories = [*expand(paths.untuned, task=grid.tasks), *tuned_directories]
combined_sentences = expand(paths.sentences, domain={COMBINED} & {*study.all_domains})
conem_directories = grid.list_classified_directories()
parents = [*map(format_parent, [BASE_RUN, *trained_runs])]
evidence = study.evidence
benchmark_directories = expand(paths.benchmark, benchmark=evidence.benchmarks.tasks, parent=parents)
concept_metric_inputs = {
    "corpora": expand(paths.sentences, domain=study.domains),
    "combined": combined_sentences,
    "ranking": grid.list_ranking_files([BASE_RUN, *trained_runs]),
    "substitute_scores": expand(
        paths.substitute_scores, parent=parents if evidence.substitute_ranking else []
    ),
    "sentence_scores": expand(
        paths.sentence_scores, parent=parents if evidence.sentence_similarity else []
    ),
    "metric_scores": list_metric_scores([BASE_RUN, *trained_runs]),
    "benchmark_documents": list_files(get_benchmark_files, benchmark_directories, "documents"),
}
verdict_inputs = concept_metric_inputs | {
    "sentences": list_files(get_score_files, score_directories, "sentences"),
    "answers": list_files(get_result_files, task_directories, "predictions"),
}


rule tabulate_metrics:
    input:
        **concept_metric_inputs,
        benchmark_metrics=list_files(get_benchmark_files, benchmark_directories, "metrics"),
    output:
        **paths.get_tables(
            "concept_ranking", "substitute_ranking", "sentence_similarity", "benchmark_accuracy"
        ),
        catalog_metrics=sum(paths.get_tables(*study.catalog_metrics).values(), []),
    log:
        paths.get_log("tabulate_metrics"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="build_tables.py",
    shell:
        pipeline.command


rule tabulate_verdict:
    input:
        **verdict_inputs,
    output:
        **paths.get_tables("verdict", "tradeoffs", "seed_values", "power"),
    log:
        paths.get_log("tabulate_verdict"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="build_tables.py",
    shell:
        pipeline.command


rule tabulate_perplexity:
    input:
        sentences=list_files(get_score_files, score_directories, "sentences"),
        members=list_files(get_score_files, score_directories, "members"),
        corpora=expand(paths.sentences, domain=study.domains),
        combined=combined_sentences,
    output:
        **paths.get_tables("perplexity", "cross_domain", "robustness"),
    log:
        paths.get_log("tabulate_perplexity"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="build_tables.py",
    shell:
        pipeline.command


rule tabulate_next_words:
    input:
        next_words=[paths.next_words] if study.next_word_prompts else [],
    output:
        **paths.get_tables("next_words"),
    log:
        paths.get_log("tabulate_next_words"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="build_tables.py",
    shell:
        pipeline.command


rule tabulate_downstream:
    input:
        metrics=list_files(get_result_files, task_directories, "metrics"),
        answers=list_files(get_result_files, task_directories, "predictions"),
    output:
        **paths.get_tables("downstream"),
    log:
        paths.get_log("tabulate_downstream"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="build_tables.py",
    shell:
        pipeline.command


rule tabulate_inputs:
    input:
        sets=expand(paths.sets, source=study.scored_sources, domain=study.domains),
        distractors=expand(paths.distractors, source=study.ranked_sources, domain=study.domains),
        counts=expand(paths.corpus_counts, domain=study.domains)
        + expand(paths.task_counts, task=grid.tasks),
        combined=combined_sentences,
    output:
        **paths.get_tables("concept_sets", "substitute_weight", "dropped", "rejected"),
    log:
        paths.get_log("tabulate_inputs"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="build_tables.py",
    shell:
        pipeline.command


rule tabulate_evidence:
    input:
        quality=expand(paths.quality, source=study.judged_sources),
        similarity=expand(paths.similarity, parent=parents if evidence.word_similarity else []),
    output:
        **paths.get_tables("set_quality", "word_similarity"),
    log:
        paths.get_log("tabulate_evidence"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="build_tables.py",
    shell:
        pipeline.command


rule tabulate_conem:
    input:
        conem_runs=expand(
            get_run_files(paths.concept_run)["summary"],
            run=[*study.conem.datasets, COMBINED],
            recipe=study.conem.recipes,
        ),
        conem_metrics=list_files(get_result_files, conem_directories, "metrics"),
        conem_answers=list_files(get_result_files, conem_directories, "predictions"),
        conem_counts=expand(paths.dataset_counts, dataset=study.conem.all_datasets),
    output:
        **paths.get_tables("conem", "conem_recipes", "conem_words", "conem_dropped"),
    log:
        paths.get_log("tabulate_conem"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="build_tables.py",
    shell:
        pipeline.command


rule tabulate_probes:
    input:
        probes=paths.probes,
        control_probes=paths.control_probes,
    output:
        **paths.get_tables("probes", "probe_correlations"),
    log:
        paths.get_log("tabulate_probes"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="build_tables.py",
    shell:
        pipeline.command


exit_on_input_error(check_table_names)


rule plot_figure:
    input:
        unpack(lambda wildcards: get_figure_inputs(wildcards.figure)),
    output:
        **paths.get_figure("{figure}"),
    log:
        paths.get_log("plot_figure", "{figure}"),
    wildcard_constraints:
        figure=match_any(FIGURE_INPUTS),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="plot_figure.py",
    shell:
        pipeline.command


rule write_report:
    input:
        unpack(lambda wildcards: get_report_inputs(study.parts)),
    output:
        report=paths.report,
    log:
        paths.get_log("write_report"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="write_report.py",
    shell:
        pipeline.command


rule write_part_report:
    input:
        unpack(lambda wildcards: get_report_inputs([wildcards.part])),
    output:
        report=paths.part_report,
    log:
        paths.get_log("write_part_report", "{part}"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="write_report.py",
    shell:
        pipeline.command
