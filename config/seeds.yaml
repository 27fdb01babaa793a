# A verdict from three seeds, with two controls, that two cores finish in under two hours:
#   snakemake --cores 2 --configfile config/seeds.yaml --config data_dir=DIRECTORY

study: seeds
parts: [ncp]
model: {name: HuggingFaceTB/SmolLM2-135M}
quantization: none
seeds: [0, 1, 2]

domains: [pooled] # the NCP authors' three corpora, with their contextual sets
roles: {context: file}
variants: [ntp, loss_context, log_sum_context, augment_context, loss_random, loss_shuffled]
tasks: []
next_word_prompts: []

verdict:
  metrics: [concept_ranking, in_domain_perplexity]
evidence:
  substitute_ranking: {swords: gold/swords_ranking_dev.jsonl}
  sentence_similarity: {stsb: gold/stsb_dev.jsonl}
  max_rows: 200

sentences: {train: 560, validation: 60, test: 250, max_words: 30}
sets: {max_members: 4}
post_training: {epochs: 1, learning_rate: 1.0e-3, batch_size: 8, validate_every: 35}
compute: {threads: 1, gpu: false}

catalog:
  corpora:
    pooled: {files: [corpora/youtube.jsonl, corpora/arxiv.jsonl, corpora/news.jsonl]}
  sources:
    file: {path: "concept_sets/*.jsonl"}
