# Snakemake reads this for every run, also beside `--profile slurm`.

# One failed job leaves the others running.
keep-going: true
# The store decides what is current, so Snakemake need not hash inputs.
max-checksum-file-size: 0
