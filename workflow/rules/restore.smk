# Where the store has a job's result, this local rule takes the place of the job's own. It gets the
# same inputs, so that the views above it are restored too.
for stage_rule in list_stage_rules(workflow):

    rule:
        name:
            RESTORE_PREFIX + stage_rule.name
        output:
            [*map(str, stage_rule.output)],
        log:
            str(stage_rule.log[0]).removesuffix(".log") + ".restore.log",
        localrule: True
        conda:
            "../../envs/conceptlab.yaml"
        shell:
            pipeline.command
