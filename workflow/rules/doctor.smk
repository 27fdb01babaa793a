rule check_machine:
    input:
        model=paths.base_model,
    output:
        diagnosis=f"{paths.root}/doctor/diagnosis.json",
    log:
        paths.get_log("check_machine"),
    conda:
        "../../envs/conceptlab.yaml"
    threads: study.compute.threads
    resources:
        **pipeline.get_resources(uses_gpu=True),
    params:
        script="check_machine.py",
    shell:
        pipeline.command


rule doctor:
    input:
        pipeline.expand_points(rules.check_machine.output)[0],
    localrule: True
