# Conversations and a task under a chat model's template, in minutes on two cores.

study: chat
note: >-
  A few model-written conversations and a few steps.
  Its numbers show the mechanics only, and say nothing about concept training.
data_dir: examples

model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}

domains: [advice]
variants: [ntp, loss_dictionary]
tasks: [reviews]

sentences: {train: 16, validation: 3, test: 10} # conversations
sets: {max_members: 4}
post_training: {epochs: 1, learning_rate: 1.0e-3, batch_size: 4}
fine_tuning: {steps: 4, learning_rate: 1.5e-3, batch_size: 4}
task_rows: {validation: 4, test: 10}
compute: {threads: 1}

catalog:
  corpora:
    advice: {files: [corpora/conversations.jsonl], text_column: messages}
  tasks:
    reviews:
      files: {train: tasks/reviews.csv}
      columns: [text]
      label_column: label
      labels: [negative, positive]
      instruction: "Classify the sentiment of the review. Answer with one of: {labels}."
      prompt_format: chat
