# The Snakefile of `conceptlab annotate`, which needs no study. Its config is a `ShardPlan`.
import sys
from pathlib import Path

from conceptlab.pipeline.snakemake import gpu_resources, slurm

slurm.patch_workflow(workflow)
SHARD = f"../part-{{index}}-of-{config['shard_count']:05d}.parquet"
MEMORY_MB, MINUTES = (32_000, 480) if config["uses_model"] else (4_000, 60)


workdir: Path(config["output_directory"], ".annotate")


rule all:
    input:
        expand(SHARD, index=[f"{index:05d}" for index in range(config["shard_count"])]),
    localrule: True


rule annotate_shard:
    output:
        SHARD,
    log:
        "logs/{index}.log",
    # On one machine, a job with a model takes all cores, so that one copy of it is loaded.
    threads: workflow.cores if config["uses_model"] and not config["is_cluster"] else 1
    resources:
        **({"gpu": 1} if config["uses_model"] else {}),
        mem_mb=lambda wildcards, attempt: MEMORY_MB * attempt,
        runtime=lambda wildcards, attempt: MINUTES * attempt,
    params:
        python=sys.executable,
        script="conceptlab.integrations.annotate_shards",
    shell:
        "exec {params.python:q} -P -m {params.script} plan.json {wildcards.index} 2>{log:q}"


gpu_resources.apply_gpu_resources(workflow)
