# Snakemake reads this for every run, also beside `--profile slurm`.

# One failed job leaves the others running.
keep-going: true
# The store decides what is current, so Snakemake need not hash inputs.
max-checksum-file-size: 0
# The default scheduler starts an ILP solver for each choice, to delete temporary files early.
# There are none.
scheduler: greedy
