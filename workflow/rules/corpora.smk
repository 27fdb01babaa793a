benchmark_texts = f"{paths.root}/downloads/benchmarks/{{benchmark}}/texts.parquet"


rule select_sentences:
    input:
        download=lambda wildcards: grid.list_corpus_download(wildcards.domain),
    output:
        sentences=paths.sentences,
        counts=paths.corpus_counts,
    log:
        paths.get_log("select_sentences", "{domain}"),
    wildcard_constraints:
        domain=match_any(study.domains),
    conda:
        "../../envs/conceptlab.yaml"
    resources:
        **pipeline.get_resources(),
    params:
        script="select_sentences.py",
    shell:
        pipeline.command


rule combine_domains:
    input:
        sentences=expand(paths.sentences, domain=sorted(study.domains)),
    output:
        sentences=fill(paths.sentences, domain=COMBINED),
    log:
        paths.get_log("combine_domains"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="combine_domains.py",
    shell:
        pipeline.command


rule find_nouns:
    input:
        sentences=paths.sentences,
    output:
        nouns=paths.nouns,
    log:
        paths.get_log("find_nouns", "{domain}"),
    wildcard_constraints:
        domain=match_any(study.domains),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(),
    params:
        script="find_nouns.py",
    shell:
        pipeline.command


rule read_benchmark_texts:
    input:
        manifest=paths.benchmark_manifest,
    output:
        texts=benchmark_texts,
    log:
        paths.get_log("read_benchmark_texts", "{benchmark}"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="read_benchmark_texts.py",
    shell:
        pipeline.command


rule find_overlaps:
    input:
        downloads=[
            fill(path, domain=name)
            for name in sorted(study.domains)
            for path in grid.list_corpus_download(name)
        ],
        tasks=lambda _: expand(
            paths.task_rows, task=sorted({*grid.tasks} - {*pipeline.failed_tasks})
        ),
        ratings=expand(paths.hub_ratings, ratings=[*study.evidence.hub_ratings]),
        benchmarks=expand(benchmark_texts, benchmark=sorted(study.evidence.benchmarks.tasks)),
    output:
        overlaps=paths.overlaps,
    log:
        paths.get_log("find_overlaps"),
    localrule: True
    conda:
        "../../envs/conceptlab.yaml"
    params:
        script="find_overlaps.py",
    shell:
        pipeline.command
