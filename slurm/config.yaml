# `snakemake --profile slurm`. Fill in the three names; an empty one takes the cluster's default.
# Memory, time and GPUs are set by the rules: see docs/cluster.md.
default-resources:
  slurm_account: "''"
  slurm_partition: "''" # for jobs without a GPU
  # Every rule that runs a model gets the resources with this prefix in place of those above.
  gpu_job_slurm_partition: "''" # for jobs with a GPU
  # gpu_job_gres: "'gpu:1'" # where the site wants --gres in place of --gpus

executor: slurm
jobs: 32
local-cores: 2
latency-wait: 60
# Snakemake alone retries, with more memory and time. SLURM's requeue would race with it.
retries: 2
slurm-no-requeue: true
# With sacct, Snakemake hangs after a scancel, and wherever there is no accounting database.
slurm-status-command: squeue

# The jobs of a group take turns in one allocation, whose worker loads the base model once.
groups:
  select_sentences: corpus
  find_nouns: corpus
  build_sets: sets_{source}
  sample_distractors: sets_{source}
  post_train: post_training
  score_perplexity: perplexity
  score_similarity: perplexity
  score_concept_ranking: perplexity
  score_validation: perplexity
  score_substitutes: perplexity
  score_sentence_pairs: perplexity
  score_metric: perplexity
  score_benchmark: perplexity
  compare_next_words: perplexity
  evaluate_untuned: tuning_{task}
  fine_tune: tuning_{task}
  train_concepts: embeddings_{run}
  classify_with_concepts: concepts_{dataset}
  classify_with_words: words_{dataset}
# The most jobs in one allocation. Lower these to spread a stage over more GPUs.
group-components:
  sets_{source}: 8
  post_training: 5
  perplexity: 64
  tuning_{task}: 22
  embeddings_{run}: 7
  concepts_{dataset}: 4
  words_{dataset}: 2
resources:
  slot: 1
set-resource-scopes:
  slot: local
