from conceptlab.pipeline.snakemake.rules import RESTORE_PREFIX, list_stage_rules  # noqa: F401
