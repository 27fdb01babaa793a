# A real study that two cores can finish. Name the data directory (docs/data.md gives its layout):
#   snakemake --cores 2 --configfile config/cpu.yaml --config data_dir=DIRECTORY

study: cpu
parts: [ncp] # the targets `conem` and `probes` run the other paper

model:
  name: HuggingFaceTB/SmolLM2-135M
quantization: none

roles:
  context: file

tasks: [snli, hate_speech, amazon_polarity]
fine_tuned_domains: [combined]

# Short texts and small sets keep it to a few hours. With more cores, raise them first.
sentences: {train: 180, validation: 12, test: 50, max_words: 35}
sets: {max_members: 3}
post_training: {epochs: 1, learning_rate: 1.0e-3, batch_size: 4, validate_every: 15}
task_rows: {validation: 8, test: 500, max_column_tokens: 16}

conem:
  recipes: [paper, words, plain_phrases, phrases, gentle_phrases]
  rows: {train: 1000, validation: 200, test: 300, max_tokens: 24}
  training: {validate_every: 1000} # once, as the longest run ends

compute: {threads: 1, gpu: false}

catalog:
  corpora:
    youtube: {files: [corpora/youtube.jsonl]}
    arxiv: {files: [corpora/arxiv.jsonl]}
    news: {files: [corpora/news.jsonl]}
  tasks:
    snli:
      files:
        train: tasks/snli/train.jsonl
        test: tasks/snli/test.jsonl
    glue:
      files:
        train: tasks/mnli/train.jsonl
        test: tasks/mnli/test.jsonl
    empathetic_dialogues:
      files:
        train: tasks/empathetic_dialogues/train.jsonl
        test: tasks/empathetic_dialogues/test.jsonl
    hate_speech:
      files:
        train: tasks/hate_speech_offensive/train.jsonl
        test: tasks/hate_speech_offensive/test.jsonl
    spam:
      files:
        train: tasks/spamassassin/train.jsonl
        test: tasks/spamassassin/test.jsonl
    politifact:
      files:
        train: tasks/politifact_standin/train.jsonl
        test: tasks/politifact_standin/test.jsonl
    logical_fallacy:
      files:
        train: tasks/logical_fallacy/train.jsonl
        test: tasks/logical_fallacy/test.jsonl
    amazon_polarity:
      files:
        train: tasks/amazon_polarity/train.jsonl
        test: tasks/amazon_polarity/test.jsonl
  datasets:
    movie_reviews:
      files:
        train: sentiment/rotten_tomatoes/train.jsonl
        test: sentiment/rotten_tomatoes/test.jsonl
    yelp_reviews:
      files:
        train: sentiment/yelp_polarity/train.jsonl
        test: sentiment/yelp_polarity/test.jsonl
    amazon_reviews:
      files:
        train: sentiment/amazon_5class/train.jsonl
        test: sentiment/amazon_5class/test.jsonl
    general_tweets:
      files:
        train: sentiment/sentiment140/train.jsonl
        test: sentiment/sentiment140/test.jsonl
    finance_tweets:
      files:
        train: sentiment/twitter_financial_news/train.jsonl
        test: sentiment/twitter_financial_news/test.jsonl
    econ_news:
      files:
        train: sentiment/econ_news_standin/train.jsonl
        test: sentiment/econ_news_standin/test.jsonl
      stand_in: true # Financial PhraseBank
      columns: [sentence]
      label_column: label
      values: [0, 2]
    bitcoin_tweets:
      files:
        train: sentiment/bitcoin_tweets_standin/train.jsonl
        test: sentiment/bitcoin_tweets_standin/test.jsonl
      stand_in: true # other tweets, without a neutral class
      labels: [negative, positive]
      label_concepts: ["<SENTIMENT:NEGATIVE>", "<SENTIMENT:POSITIVE>"]
