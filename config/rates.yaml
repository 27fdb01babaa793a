# The sweep that chose the small presets' learning rate. It goes on top of seeds.yaml, and this
# target scores validation sentences only:
#   snakemake tabulate_selection --cores 2 --configfile config/seeds.yaml config/rates.yaml \
#     --config data_dir=DIRECTORY

study: rates
seeds: [0]
variants: [ntp, loss_context]
sentences: {train: 240}
verdict: {selection: perplexity, metrics: [in_domain_perplexity]}
sweep:
  post_training.learning_rate: [1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3]
