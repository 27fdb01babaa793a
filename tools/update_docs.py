"""Rewrite the generated parts of the manual from the full study's plan: `make docs`."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

from conceptlab.cli.planning import plan_workflow
from conceptlab.pipeline.costs import CostModel

ROOT = Path(__file__).parents[1]
HEADER = ["Rule", "Jobs", "GPU", "RAM, GB", "GPU memory, GB", "Minutes", "Disk in all, GB"]
# Downloads, restores and summaries would hide the flow of the rule graph.
HIDDEN_RULES = ("download_", "tabulate_", "plot_", "write_", "all")


def render_documents() -> tuple[str, str]:
    """Return the resource table in Markdown, and the rule graph in DOT."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["HF_HUB_CACHE"] = directory  # a cached model would change the estimates
        arguments = ["--executor", "slurm", "--config", f"results_dir={directory}"]
        with plan_workflow(arguments) as (pipeline, planner):
            costs, rows = CostModel(planner, is_cluster=True), []
            for rule in pipeline.list_cluster_rules():
                if jobs := [job for job in planner.jobs if job.rule == rule]:
                    each = [*map(costs.estimate_cost, jobs)]
                    requests = [costs.estimate_request(rule, j.definition.wildcards) for j in jobs]
                    megabytes, minutes = map(max, zip(*requests, strict=True))
                    gpu_memory = max(cost.gpu_memory_gb for cost in each)
                    disk = sum(cost.disk_bytes for cost in each) / 1e9
                    rows.append(
                        [
                            *(f"`{rule}`", len(jobs), "yes" if gpu_memory else ""),
                            *(round(megabytes / 1000), f"{gpu_memory:.0f}" if gpu_memory else ""),
                            *(round(minutes), f"{disk:.1f}"),
                        ]
                    )
    edges = {
        f"{upstream.rule} -> {job.rule}"
        for job in planner.jobs
        for upstream in job.upstream
        if not any(each.rule.startswith(HIDDEN_RULES) for each in (job, upstream))
    }
    edges |= {
        "find_overlaps -> select_sentences [style=dashed]",
        "find_dataset_overlaps -> prepare_dataset [style=dashed]",
    }
    style = "rankdir=LR; node [shape=box style=rounded fontname=Helvetica]"
    return tabulate(
        rows, HEADER, "github", disable_numparse=True
    ), f"digraph {{ {style}; {'; '.join(sorted(edges))} }}"


def main() -> None:
    table, graph = render_documents()
    page = ROOT / "docs/cluster.md"
    text = re.sub(
        r"(?s)(<!-- resources -->\n).*(<!-- end -->)", rf"\1{table}\n\2", page.read_text()
    )
    if sys.argv[1:] == ["--check"]:
        sys.exit(text != page.read_text() and "docs/cluster.md is out of date. Run `make docs`.")
    page.write_text(text)
    command = ["dot", "-Tsvg", "-o", str(ROOT / "docs/rules.svg")]
    subprocess.run(command, input=graph, text=True, check=True)


if __name__ == "__main__":
    main()
