"""Whether a command line makes Snakemake execute jobs and wait for them."""

from typing import Any

NON_EXECUTING_OPTIONS = (
    *("dryrun", "touch", "lint", "list_rules", "list_target_rules", "print_compilation"),
    *("containerize", "generate_unit_tests", "dag", "rulegraph", "filegraph", "d3dag", "unlock"),
    *("cleanup_metadata", "conda_cleanup_envs", "conda_create_envs_only", "list_conda_envs"),
    *("cleanup_shadow", "container_cleanup_images", "list_changes", "list_input_changes"),
    *("list_params_changes", "list_untracked", "summary", "detailed_summary", "archive"),
    *("delete_all_output", "delete_temp_output", "immediate_submit"),
)
"""The branches of `snakemake.cli.args_to_api`, as attributes of its parsed arguments."""
TERMINAL_OPTIONS = ("debug", "edit_notebook", "draft_notebook", "logger", "no_hooks")
"""These need the terminal, or disable the hooks that announce a run's jobs."""


def can_supervise(args: Any) -> bool:
    writes_only_report = (args.report or args.reporter) and not args.report_after_run
    return not (
        any(getattr(args, name) for name in (*NON_EXECUTING_OPTIONS, *TERMINAL_OPTIONS))
        or writes_only_report
        or args.executor in ("dryrun", "touch")
    )
