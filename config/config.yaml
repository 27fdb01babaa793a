# The full studies of next-concept prediction (Iyer et al., arXiv 2601.11791) and of CONEM (Peck
# and Chen), and the defaults under every other preset.
# config/README.md explains how presets combine; docs/configuration.md lists every key.

study: paper
parts: [ncp, conem, probes]
data_dir: data

model:
  name: meta-llama/Meta-Llama-3-8B
quantization: nf4

domains: [youtube, arxiv, news]
variants: [ntp, augment_context, augment_dictionary, loss_context, loss_dictionary]
tasks:
  - snli
  - glue
  - empathetic_dialogues
  - hate_speech
  - spam
  - suicidal_ideation
  - politifact
  - logical_fallacy
  - amazon_polarity

roles:
  context: llm
  dictionary: wordnet

# What decides whether a variant beats `ntp`. A verdict on a method needs several seeds.
seeds: [0]
verdict:
  metrics: [concept_ranking, cross_domain_perplexity, downstream_accuracy]

# A config that names another model, or its own corpora or evidence, does not inherit this.
evidence:
  sentence_similarity:
    stsb: # the labels of its test split are hidden
      hub: {id: nyu-mll/glue, config: stsb, test: validation}
      columns: [sentence1, sentence2, label]

next_word_prompts:
  - This word has appeared in 53

conem:
  model: {name: openai-community/gpt2}
  slots: [DOCTYPE, DOMAIN, ORIGIN, SENTIMENT]
  datasets: [movie_reviews, yelp_reviews, amazon_reviews, general_tweets, finance_tweets, econ_news]
  held_out: [bitcoin_tweets]
  recipes: [paper, words, plain_phrases, discriminative, phrases, gentle_phrases, phrases_centroid]
  descriptions: # model-written
    - "This is a {label} {kind}:"
    - "Here is a {label} {kind}:"
    - "A {label} {kind} reads:"
    - "The following {kind} is {label}:"
    - "The sentiment of this {kind} is {label}:"
    - "This {kind} has a {label} tone:"
    - "Someone wrote this {label} {kind}:"
    - "An example of a {label} {kind}:"
    - "This {kind} expresses a {label} view:"
    - "Readers found this {kind} {label}:"
    - "The {kind} below leaves a {label} impression:"

compute:
  threads: 4
  gpu: true

catalog:
  corpora:
    # These need YOUTUBE_API_KEY and NYT_API_KEY, unless you give them `files`.
    youtube: {collect: {service: youtube}}
    arxiv: {collect: {service: arxiv}}
    news: {collect: {service: nyt}}

  sources:
    wordnet: {kind: wordnet}
    llm:
      kind: llm
      model: {name: meta-llama/Meta-Llama-3-8B-Instruct}
      backend: vllm
    wordnet_hypernyms: {kind: wordnet, relation: hypernyms}
    llm_hypernyms:
      kind: llm
      relation: hypernyms
      model: {name: meta-llama/Meta-Llama-3-8B-Instruct}
      backend: vllm
    rerank: {kind: rerank}
    random: {kind: random, like: context}
    shuffled: {kind: shuffled, like: context}
    file: {kind: file, path: "concept_sets/{domain}.jsonl"}

  variants:
    ntp: {objective: ntp}
    augment_context: {objective: augment, source: context}
    augment_dictionary: {objective: augment, source: dictionary}
    loss_context: {objective: concept_loss, source: context}
    loss_dictionary: {objective: concept_loss, source: dictionary}
    # Not in the paper. Any objective may be paired with any source.
    loss_random: {objective: concept_loss, source: random}
    loss_shuffled: {objective: concept_loss, source: shuffled}
    loss_rerank: {objective: concept_loss, source: rerank}
    loss_hypernyms: {objective: concept_loss, source: wordnet_hypernyms}
    log_sum_context: {objective: concept_loss, source: context, kind: log_sum, mass_threshold: 0.6}

  tasks:
    snli:
      hub: {id: stanfordnlp/snli, config: plain_text, validation: validation, test: test}
      columns: [premise, hypothesis]
      label_column: label
      labels: [entailment, neutral, contradiction]
      values: [0, 1, 2] # -1, no gold label, is dropped
      group_column: premise
      instruction: &inference "Decide how the hypothesis relates to the premise. Answer with one of: {labels}."
    glue:
      # The labels of MNLI's test splits are hidden.
      hub: {id: nyu-mll/glue, config: mnli, test: validation_matched}
      columns: [premise, hypothesis]
      label_column: label
      labels: [entailment, neutral, contradiction]
      values: [0, 1, 2]
      group_column: premise
      instruction: *inference
    empathetic_dialogues:
      hub:
        id: facebook/empathetic_dialogues
        revision: refs/convert/parquet
        data_files:
          train: default/train/*.parquet
          validation: default/validation/*.parquet
          test: default/test/*.parquet
        validation: validation
        test: test
      # The label is the emotion of the situation in `prompt`. A listener's `utterance` carries it
      # too, without showing it. A conversation's rows repeat the situation, and count once.
      columns: [prompt]
      label_column: context
      labels: [afraid, angry, annoyed, anticipating, anxious, apprehensive, ashamed, caring,
               confident, content, devastated, disappointed, disgusted, embarrassed, excited,
               faithful, furious, grateful, guilty, hopeful, impressed, jealous, joyful, lonely,
               nostalgic, prepared, proud, sad, sentimental, surprised, terrified, trusting]
      group_column: conv_id
      replace: {_comma_: ","}
      instruction: "Name the emotion that the speaker feels. Answer with one of: {labels}."
    hate_speech:
      hub: {id: tdavidson/hate_speech_offensive}
      columns: [tweet] # the count columns give the label away
      label_column: class
      labels: [hate speech, offensive language, neither]
      values: [0, 1, 2]
      instruction: "Classify the tweet. Answer with one of: {labels}."
    spam:
      hub:
        id: talby/spamassassin
        revision: refs/convert/parquet
        data_files: {train: text/train/*.parquet}
      columns: [text] # `group` gives the label away
      text_format: mime_json
      label_column: label
      labels: [spam, ham]
      values: [0, 1]
      instruction: "Decide whether the email is spam. Answer with one of: {labels}."
    suicidal_ideation:
      files: {train: tasks/suicidal_ideation.csv}
      where: >-
        It is "Suicidal Ideation Detection Reddit Dataset-Version 2.csv", in the zip at
        https://doi.org/10.17632/z8s6w86tr3.2
      columns: [Title, Post]
      label_column: Label
      labels: [suicidal, non-suicidal]
      instruction: "Decide whether the post shows suicidal ideation. Answer with one of: {labels}."
    politifact:
      hub: {id: Cartinoe5930/Politifact_fake_news, test: test}
      columns: [news]
      label_column: label
      labels: ["false", "true"]
      values: [0, 1]
      instruction: "Decide whether the claim is true. Answer with one of: {labels}."
    logical_fallacy:
      hub: {id: tasksource/logical-fallacy, validation: dev, test: test}
      columns: [source_article]
      label_column: logical_fallacies
      labels: [ad hominem, ad populum, appeal to emotion, circular reasoning, equivocation,
               fallacy of credibility, fallacy of extension, fallacy of logic, fallacy of relevance,
               false causality, false dilemma, faulty generalization, intentional]
      instruction: "Name the logical fallacy in the text. Answer with one of: {labels}."
    amazon_polarity:
      hub: {id: fancyzhx/amazon_polarity, config: amazon_polarity, test: test}
      columns: [title, content]
      label_column: label
      labels: [negative, positive]
      values: [0, 1]
      instruction: "Classify the sentiment of the review. Answer with one of: {labels}."

  # CONEM's Table 1. The words and phrases are ours.
  concepts:
    <DOCTYPE:REVIEW>: {phrase: This is a review}
    <DOCTYPE:NEWS>: {phrase: This is news}
    <DOMAIN:FILM>: {phrase: about a movie}
    <DOMAIN:CONSUMER_BUSINESS>: {word: restaurant, phrase: about a local business}
    <DOMAIN:CONSUMER_PRODUCTS>: {word: product, phrase: about a product}
    <DOMAIN:FINANCE>: {phrase: about the markets}
    <DOMAIN:ECONOMICS>: {phrase: about the economy}
    <ORIGIN:ROTTEN_TOMATOES>: {word: Rotten Tomatoes, phrase: "from Rotten Tomatoes,"}
    <ORIGIN:YELP>: {word: Yelp, phrase: "from Yelp,"}
    <ORIGIN:AMAZON>: {word: Amazon, phrase: "from Amazon,"}
    <ORIGIN:TWITTER>: {word: Twitter, phrase: "from Twitter,"}
    <ORIGIN:MAINSTREAM_NEWS>: {word: newspaper, phrase: "from a newspaper,"}
    <SENTIMENT:POSITIVE>: {phrase: "and it is very positive:"}
    <SENTIMENT:NEUTRAL>: {phrase: "and it is quite neutral:"}
    <SENTIMENT:NEGATIVE>: {phrase: "and it is very negative:"}

  recipes:
    paper: {}
    words: {initialization: word}
    discriminative: {initialization: word, discriminative_weight: 1, balanced: true}
    plain_phrases: {initialization: phrase}
    phrases: {initialization: phrase, discriminative_weight: 1, balanced: true}
    gentle_phrases: {initialization: phrase, discriminative_weight: 1, balanced: true, learning_rate: 0.003}
    phrases_centroid: {initialization: phrase, discriminative_weight: 1, balanced: true, composition: centroid}

  # CONEM's Tables 2 and 4.
  datasets:
    movie_reviews:
      hub: {id: cornell-movie-review-data/rotten_tomatoes, validation: validation, test: test}
      columns: [text]
      label_column: label
      labels: &two [negative, positive]
      values: [0, 1]
      concepts: <DOCTYPE:REVIEW> <DOMAIN:FILM> <ORIGIN:ROTTEN_TOMATOES>
      label_concepts: &two_concepts ["<SENTIMENT:NEGATIVE>", "<SENTIMENT:POSITIVE>"]
      kind: movie review
      paper_f1: {natural_language: 0.415, separate: 0.254, combined: 0.333}
    yelp_reviews:
      hub: {id: yassiracharki/Yelp_Reviews_for_Binary_Senti_Analysis, test: test}
      columns: [review_text]
      label_column: class_index
      labels: *two
      values: [1, 2]
      replace: {'\n': " ", '\"': '"'}
      concepts: <DOCTYPE:REVIEW> <DOMAIN:CONSUMER_BUSINESS> <ORIGIN:YELP>
      label_concepts: *two_concepts
      kind: Yelp review
      paper_f1: {natural_language: 0.625, separate: 0.862, combined: 0.338}
    amazon_reviews:
      hub: {id: yassiracharki/Amazon_Reviews_for_Sentiment_Analysis_fine_grained_5_classes, test: test}
      columns: [review_text]
      label_column: class_index
      labels: [negative, somewhat negative, neutral, somewhat positive, positive]
      values: [1, 2, 3, 4, 5]
      concepts: <DOCTYPE:REVIEW> <DOMAIN:CONSUMER_PRODUCTS> <ORIGIN:AMAZON>
      label_concepts:
        - <SENTIMENT:NEGATIVE>
        - <SENTIMENT:NEGATIVE> <SENTIMENT:NEUTRAL>
        - <SENTIMENT:NEUTRAL>
        - <SENTIMENT:POSITIVE> <SENTIMENT:NEUTRAL>
        - <SENTIMENT:POSITIVE>
      kind: product review
      paper_f1: {natural_language: 0.067, separate: 0.281, combined: 0.069}
    general_tweets:
      hub:
        id: stanfordnlp/sentiment140
        revision: refs/convert/parquet
        data_files: {train: sentiment140/train/*.parquet, test: sentiment140/test/*.parquet}
        test: test
      columns: [text]
      label_column: sentiment
      labels: *two
      values: [0, 4] # 2, neutral, is in the test rows only, and is dropped
      concepts: <ORIGIN:TWITTER>
      label_concepts: *two_concepts
      kind: tweet
      paper_f1: {natural_language: 0.727, separate: 0.672, combined: 0.454}
    finance_tweets:
      hub: {id: zeroshot/twitter-financial-news-sentiment, test: validation}
      columns: [text]
      label_column: label
      labels: &three [negative, neutral, positive]
      values: [0, 2, 1] # bearish, neutral, bullish
      concepts: <DOCTYPE:NEWS> <DOMAIN:FINANCE> <ORIGIN:TWITTER>
      label_concepts: &three_concepts ["<SENTIMENT:NEGATIVE>", "<SENTIMENT:NEUTRAL>", "<SENTIMENT:POSITIVE>"]
      kind: stock market tweet
      paper_f1: {natural_language: 0.085, separate: 0.540, combined: 0.192}
    econ_news:
      # Public code that loads it names the label column in two ways.
      hub: {id: dilkasithari-IT/sentiment_analysis_financial_news_data}
      columns: [combined_text]
      label_column: sentiment
      label_column_aliases: [sentiment_score]
      labels: *two
      values: [-1, 1]
      concepts: <DOCTYPE:NEWS> <DOMAIN:ECONOMICS> <ORIGIN:MAINSTREAM_NEWS>
      label_concepts: *two_concepts
      kind: business news report
      paper_f1: {natural_language: 0.429, separate: 0.657, combined: 0.437}
    bitcoin_tweets:
      hub: {id: ckandemir/bitcoin_tweets_sentiment_kaggle, validation: eval, test: test}
      columns: [text]
      label_column: Sentiment
      labels: *three
      concepts: <DOCTYPE:NEWS> <DOMAIN:FINANCE> <ORIGIN:TWITTER>
      label_concepts: *three_concepts
      kind: Bitcoin tweet
      paper_f1: {natural_language: 0.342, combined: 0.262}
