import gc
import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

# Planning allocates many objects and frees few, so frequent collections only cost time.
gc.set_threshold(100_000)

# A checkout runs its own package, whichever one is installed.
sys.path.insert(0, str(Path(workflow.basedir, "src")))


include: "workflow/rules/common.smk"
include: "workflow/rules/downloads.smk"
include: "workflow/rules/corpora.smk"
include: "workflow/rules/concepts.smk"
include: "workflow/rules/ncp.smk"
include: "workflow/rules/downstream.smk"
include: "workflow/rules/evidence.smk"
include: "workflow/rules/conem.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/sweep.smk"
include: "workflow/rules/doctor.smk"
include: "workflow/rules/restore.smk"
include: "workflow/rules/targets.smk"


rule all:
    default_target: True
    input:
        [list_part_files(part) for part in study.parts],
        pipeline.expand_points([paths.report]),
    localrule: True


pipeline.install_rule_overrides()
