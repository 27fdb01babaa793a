# The recipe of the follow-up by Zhang, Jurafsky and Shani (arXiv 2603.29123), as its code and a
# replication give it. It has not been run, and its data comes from the hub:
#   snakemake --profile slurm --configfile config/followup.yaml
# Ours, not theirs: sentences in place of texts, LoRA, whole members in place of their first tokens,
# the synonym source, and the weight of 0.5.

study: followup
model: {name: tiiuae/Falcon3-1B-Base}
seeds: [0, 1, 2]

domains: [c4]
roles: {context: llm}
variants: [ntp, followup, followup_random]
sets: {parts_of_speech: [NOUN, VERB, ADJ]}
sentences: {train: 8000, validation: 250, test: 1000}
post_training: {epochs: 5, learning_rate: 7.0e-5, validate_every: 250}

verdict:
  metrics: [sentence_similarity, concept_ranking, in_domain_perplexity]
evidence:
  sentence_similarity:
    stsb:
      hub: {id: nyu-mll/glue, config: stsb, test: validation}
      columns: [sentence1, sentence2, label]

catalog:
  corpora:
    c4: {hub: {id: allenai/c4, data_files: {train: en/c4-train.00000-of-01024.json.gz}}}
  variants:
    followup: &followup
      {objective: concept_loss, source: context, kind: log_sum, mass_threshold: 0.6, concept_weight: 0.5}
    followup_random: {<<: *followup, source: random}
