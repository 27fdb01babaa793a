# Every stage on a small grid, in minutes on two cores. docs/configuration.md lists all keys.

study: demo
parts: [ncp, conem, probes]
note: >-
  This is the demo: a few model-written sentences and a few steps.
  Its numbers show the mechanics only, and say nothing about concept training.
data_dir: examples

model:
  name: HuggingFaceTB/SmolLM2-135M # a hub id, or a local directory
quantization: none

# What runs. Each name is an entry of `catalog`, here or in the full study.
domains: [comments, science]
variants: [ntp, augment_dictionary, loss_context]
tasks: [reviews]
fine_tuned_domains: [combined]
next_word_prompts: [We propose a new]

sentences: {train: 12, validation: 4, test: 10}
sets: {max_members: 4}
post_training: {epochs: 1, learning_rate: 1.0e-3, batch_size: 3, validate_every: 2}
fine_tuning: {steps: 10, learning_rate: 1.5e-3, batch_size: 4, validate_every: 5}
compute: {threads: 1}

conem:
  model: {name: HuggingFaceTB/SmolLM2-135M}
  datasets: [reviews]
  held_out: []
  recipes: [paper, phrases]
  descriptions: ["This is a {label} {kind}:", "The following {kind} is {label}:"]
probes: {inputs_per_concept: 32, noise_tokens: [7], epochs: [10], batch_sizes: [8]}

catalog:
  corpora:
    comments: {files: [corpora/comments.txt]}
    science: {files: [corpora/science.txt]}
  sources:
    llm:
      model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
      backend: transformers
  tasks:
    reviews:
      files: {train: tasks/reviews.csv} # validation and test rows are held out of it
      columns: [text]
      label_column: label
      labels: [negative, positive]
      instruction: "Classify the sentiment of the review. Answer with one of: {labels}."
  datasets:
    reviews:
      files: {train: tasks/reviews.csv}
      columns: [text]
      label_column: label
      labels: [negative, positive]
      concepts: <DOCTYPE:REVIEW>
      label_concepts: ["<SENTIMENT:NEGATIVE>", "<SENTIMENT:POSITIVE>"]
      kind: review
