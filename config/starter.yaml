# yaml-language-server: $schema=conceptlab.schema.json
# As it is, this runs on the bundled examples in minutes on two cores:  conceptlab run --cores 2
# For your own corpus and task, make the edits marked EDIT. docs/configuration.md lists every key.

study: demo # EDIT: results go to results/<study>/
note: >- # EDIT: delete this note, or write your own
  This is the demo: a few model-written sentences and a few steps.
  Its numbers show the mechanics only, and say nothing about concept training.
data_dir: examples # EDIT: the directory of your files, from this file's

model: {name: HuggingFaceTB/SmolLM2-135M} # a hub id, or a local directory

domains: [comments, science] # EDIT: one or more names under catalog.corpora
tasks: [reviews] # EDIT: names under catalog.tasks, or [] for none

catalog:
  corpora: # EDIT: your corpora. A table also takes text_column, and id_column
    comments: {files: [corpora/comments.txt]}
    science: {files: [corpora/science.txt]}
  tasks: # EDIT: your tasks. Add `values` if the file codes its labels, as in [0, 1]
    reviews:
      files: {train: tasks/reviews.csv} # validation and test rows are held out of it
      columns: [text]
      label_column: label
      labels: [negative, positive]
      instruction: "Classify the sentiment of the review. Answer with one of: {labels}."

# EDIT: these sizes are too small for a verdict. For one, take three or more seeds and hundreds of
# sentences, and delete `fine_tuning`. `conceptlab plan` gives the cost and the power.
seeds: [0]
sentences: {train: 12, validation: 4, test: 10}
fine_tuning: {steps: 10, learning_rate: 1.5e-3, batch_size: 4, validate_every: 5}

# The baseline, two ways to train on WordNet's synonyms, and the control with random words.
variants: [ntp, augment_dictionary, loss_dictionary, loss_random]
sets: {max_members: 4}
post_training: {epochs: 1, learning_rate: 1.0e-3, batch_size: 8}
compute: {threads: 1}
