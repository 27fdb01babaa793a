"""Every use of the internals of Snakemake and of its SLURM plugin.

tests/unit/test_snakemake_internals.py lists them, and names those that an upgrade has changed.
"""
