"""The process behind `conceptlab run`, which supervises Snakemake and shows its progress."""
