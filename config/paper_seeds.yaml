# The NCP paper's study with enough seeds for a verdict, and both controls:
#   snakemake --profile slurm --configfile config/paper_seeds.yaml
# The results of config.yaml are among its own, and are restored from the store.

study: paper_seeds
parts: [ncp]
seeds: [0, 1, 2, 3, 4]
variants:
  [ntp, augment_context, augment_dictionary, loss_context, loss_dictionary, loss_random, loss_shuffled]
