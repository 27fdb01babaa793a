"""Readable headers and definitions, so that a table explains itself."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from conceptlab.report.results import Plan
    from conceptlab.report.table import Table

# By column name: its header, and its definition. `{}` is what follows a name that ends in "_".
COLUMNS = {
    "variant": ("Variant", "The training objective. base is the model without post-training."),
    "domain": ("Domain", "The corpus. combined has equal parts of the others."),
    "train_domain": ("Trained on", "The post-training corpus. combined has equal parts of all."),
    "eval_domain": ("Evaluated on", "The corpus of the test sentences."),
    "source": ("Source", "Where the concept sets come from."),
    "metric": ("Metric", "What is measured."),
    "verdict": (
        "Verdict",
        "better or worse if the interval excludes zero, with two or more seeds.",
    ),
    "change": ("Change", "The variant minus the baseline; for a perplexity, the relative change."),
    "unit": ("Unit", "Percent of the baseline, or points: hundredths of the metric's scale."),
    "p": ("p", "The p-value, corrected for all comparisons."),
    "point": ("Point", "The sweep point, whose own report is in sweep/<point>/."),
    "baseline_point": (
        "Baseline's point",
        "The baseline's point for this metric.",
    ),
    "gains": ("Gains", "Metrics on which the variant is better, with the change and its interval."),
    "costs": ("Costs", "Metrics on which it is worse."),
    "no_large_effect": ("No large effect", "The whole interval is within the chosen effect size."),
    "undecided": (
        "Undecided",
        "Metrics on which the data shows neither an effect nor its absence.",
    ),
    "test_groups": ("Test groups", "Independent groups of test rows, such as documents."),
    "seeds": ("Seeds", "Training runs of each model."),
    "detectable": ("Detectable", "The smallest true change that the study is likely to find."),
    "effect_size": ("Effect size", "The smallest change that matters, from verdict.effect_sizes."),
    "needed": ("Needed", "What it takes to detect the effect size."),
    "seeds_needed": (
        "Seeds needed",
        "The fewest seeds that detect it with this study's test rows.",
    ),
    "rows_needed": ("Rows needed", "The fewest test rows, over all test sets, with its seeds."),
    "groups_needed": ("Groups needed", "The independent groups that those rows must have."),
    "seed": ("Seed", "It sets the first weights and the data order of both models."),
    "variant_value": ("Variant's value", "The metric for the variant's models with this seed."),
    "baseline_value": ("Baseline's value", "The metric for the baseline's models with this seed."),
    "basis": ("Basis", "Whether the noise was measured in this study, or is a rough assumption."),
    "validation_ranking": ("Concept ranking", "Concept ranking on validation sentences."),
    "validation_loss": ("NTP loss", "Next-token loss per token on validation sentences."),
    "in_domain_loss": ("In-domain loss", "The same, without the models trained on combined."),
    "cross_domain_loss": ("Cross-domain loss", "The same, on the other domains' sentences."),
    "validation_accuracy": ("Task accuracy", "Accuracy on validation rows, over the tasks."),
    "fine_tuning_loss": ("Task loss", "The last validation loss of fine-tuning, over the tasks."),
    "chosen": ("Chosen", "Whether the verdict uses this point for the variant."),
    "chosen_for": ("Chosen for", "The metrics for which the verdict uses this point."),
    "diverged": ("Diverged", "Whether a run had a loss or score that is not finite."),
    "ranking": ("All words", "The fraction of pairs ranked rightly, averaged over target words."),
    "ranking_seen": ("Seen words", "The same, for target words that occur in the training text."),
    "ranking_unseen": ("Unseen words", "The same, for the other target words."),
    "gold": ("Data", "The file of people's judgments."),
    "test_set": ("Test set", "The metric's file, or the domain whose test sentences it scores."),
    "gap": ("GAP", "Generalized average precision: 1 if the order is that of people."),
    "rho": ("Spearman's rho", "The rank correlation with people's ratings."),
    "rho_": ("rho, {}", "The rank correlation with people's ratings in {}."),
    "benchmark": ("Benchmark", "The task or group that the config lists."),
    "task": ("Task", "The harness's task."),
    "value": ("Value", "The metric's value."),
    "ntp_ppl": ("NTP PPL", "Next-token prediction perplexity: exp of the mean token loss."),
    "ntp_accuracy": ("NTP accuracy", "The fraction of tokens that are the model's first choice."),
    "target_ppl": ("Target PPL", "Perplexity of the target words alone."),
    "ncp_ppl": ("NCP PPL", "Next-concept perplexity on the variant's own sets, else the first."),
    "ncp_ppl_": (
        "NCP PPL, {}",
        "Next-concept prediction perplexity on the sets from {}: exp of the members' mean loss. "
        "Any flatter model lowers it.",
    ),
    "tempered_": ("Tempered, {}", "The baseline's NCP PPL on {}, with a tuned temperature alone."),
    "tempered": ("Tempered", "The baseline's NCP perplexity with a tuned temperature alone."),
    "paper_ratio": ("Ratio", "The paper's ratio: of NTP PPL for the baseline, else of NCP PPL."),
    "ntp_ratio": ("NTP ratio", "NTP PPL over that of the variant trained on the evaluated domain."),
    "ncp_ratio_": ("NCP ratio, {}", "The same ratio of NCP PPL on the sets from {}."),
    "form": ("Form", "paper_ratio mixes NTP and NCP perplexity; the others use one of them."),
    "best_variant": ("Best variant", "The variant with the lowest ratio."),
    "ratio": ("Ratio", "Its perplexity over that of the variant trained on the evaluated domain."),
    "its_perplexity": ("Its PPL", "The best variant's perplexity."),
    "lowest_perplexity": ("Lowest PPL", "The lowest such perplexity of any variant."),
    "published_": ("{} (paper)", "As published."),
    "origin": ("Figures", "Ours, or as published."),
    "measure": (
        "Measure",
        "n: test rows. accuracy: the greedy answer equals the label. macro_f1: the mean F1 of the "
        "labels. most_probable_accuracy: the likeliest label is right. invalid_share: the answer "
        "is no label.",
    ),
    "prompt": ("Prompt", "The text before the predicted token."),
    **{
        rank: (rank.title(), f"The {rank} token by probability, with that probability.")
        for rank in ("first", "second", "third", "fourth", "fifth")
    },
    "targets": ("Targets", "The words that get a concept set."),
    "failed": ("Failed", "Targets for which the source gave no usable answer."),
    "no_substitute": ("No substitute", "Targets whose set holds only the word itself."),
    "coverage": ("Coverage", "The fraction of targets with a substitute, dropped ones included."),
    "mean_size": ("Mean size", "Members of a set, the target included."),
    "precision": ("Precision", "The fraction of the source's substitutes that people accepted."),
    "recall": ("Recall", "The fraction of the accepted substitutes that the source has."),
    "substitutes": ("Substitutes", "Substitutes for each target, on average."),
    "substitute_share": ("Weight", "The fraction of a target's weight that goes to substitutes."),
    "item": ("Item", "A target, a member of a set, or an entry of the source's file."),
    "examples": ("Examples", "Up to five of them."),
    "data": ("Data", "The corpus, task or data set."),
    "read": ("Read", "Documents of a corpus, rows of labelled data, or targets."),
    "cause": ("Cause", "Why they were left out."),
    "dropped": ("Dropped", "Sentences of a corpus, rows of labelled data, targets or members."),
    "state": (
        "State",
        "failed: the job, or one that it needs, ended with an error. pending: it has not finished. "
        "not applicable: there is nothing to compute.",
    ),
    "stage": ("Job", "What the missing run computes."),
    "tested_on": ("Tested on", "The tasks, domains or data sets that lack the result."),
    "missing_seeds": ("Seeds", "The seeds that lack the result."),
    "reason": ("Reason", "Why there is no result. A log's path is in the study's directory."),
    "method": ("Method", "The classifier, or a reference value."),
    "run": ("Run", "A data set's Separate run, or the Combined run on all data sets."),
    "recipe": ("Recipe", "How the concept embeddings are initialized and trained."),
    "validation_macro_f1": ("Validation macro-F1", "The mean F1 of the labels on validation rows."),
    "concept": ("Concept", "A learnt input embedding, written <TYPE:CONCEPT>."),
    "nearest_tokens": ("Nearest tokens", "The vocabulary tokens with the highest cosine."),
    "layer_": ("Layer {}", ""),
    "setting": ("Setting", "A setting of the probes' training, or the layer that they read."),
    "r": ("r", "Pearson's correlation with the probes' accuracy."),
}
CONEM_TERMS = {
    "CONEM": "Concept embeddings that are trained as a prompt of a frozen model (Peck and Chen). A "
    "text gets the label whose concepts make it likeliest.",
    "Separate": "Embeddings trained on that data set alone.",
    "Combined": "One set of embeddings trained on all data sets that are not held out.",
    "Held out": "A data set that only tests the Combined embeddings. No method learns from it.",
    "Recipe": "How the embeddings are initialized and trained. Validation rows choose the best.",
    "Macro-F1": "The mean over labels of the harmonic mean of precision and recall. 1 is perfect.",
    "Gen-Z": "Zero-shot generative classification by descriptions of each label (Kumar, Park and "
    "Tsvetkov). The CONEM paper calls it natural language.",
    "Label names": "The same, with the label's name as the prompt.",
    "TF-IDF": "Logistic regression on words and word pairs.",
}
PROBE_TERMS = {
    "Probe": "A classifier that reads one layer, and tells which concept came before a run of "
    "random tokens. It learns from half of the inputs, and the other half is held out to test it.",
    "Concept": "An input embedding that CONEM (Peck and Chen) learns on all data sets that are not "
    "held out, written <TYPE:CONCEPT>.",
    "Training regimes": "The combinations of the number of random tokens, epochs, batch size, "
    "learning rate and momentum. Each layer has one probe for each.",
    "All": "The accuracy over the inputs of all concepts.",
    "Shuffled labels": "The control: the same probes, trained on permuted labels.",
    "Chance": "One over the number of concepts.",
}
BROWSER_TERMS = {
    "Percentages": "Each member's part of the set's probability, after the words before the "
    "marked one. Log-probabilities are averaged over seeds.",
    "Sum of p": "The probability that the model gives to all members of the set together.",
    "Model": "What it was trained on, and its variant. base is the model without post-training.",
}


def describe_column(name: str) -> tuple[str, str]:
    """Return the header and definition of `name`. A user's own name has no definition."""
    if name in COLUMNS:
        return COLUMNS[name]
    for prefix, (header, definition) in COLUMNS.items():
        if prefix.endswith("_") and name.startswith(prefix):
            rest = name.removeprefix(prefix)
            rest = describe_column(rest)[0] if prefix == "published_" else rest
            return header.format(rest), definition.format(rest)
    return name, ""


def describe_variant(name: str, plan: Plan) -> str:
    text, source = plan.variant_descriptions[name], plan.variants[name].source
    return f"{text} Sets: {source}." if source else text


def iter_source_terms(plan: Plan) -> Iterator[tuple[str, str]]:
    return ((name, f"Concept sets. {text}") for name, text in plan.source_descriptions.items())


def iter_verdict_terms(plan: Plan, effect_sizes: str) -> Iterator[tuple[str, str]]:
    """Yield the terms of the verdict's summary. `effect_sizes` lists each metric's."""
    level = f"{100 * (1 - plan.alpha):g}%"
    yield (
        "Interval",
        f"In brackets: a {level} confidence interval, widened for the number of comparisons so "
        f"that the chance of any false claim is at most {100 * plan.alpha:g}%.",
    )
    yield (
        "Effect size",
        "The smallest change that matters, as set in verdict.effect_sizes: "
        f"{effect_sizes}. It is ruled out where the whole interval is closer to zero.",
    )
    yield "Points", "Hundredths of the metric's scale."
    yield (
        "Concept, set",
        "A word of a sentence together with its substitutes, such as synonyms. Next-concept "
        "prediction (NCP) trains on the set in the word's place (Iyer et al., arXiv 2601.11791).",
    )
    yield from iter_source_terms(plan)


def iter_terms(table: Table, plan: Plan) -> Iterator[tuple[str, str]]:
    """Yield the table's columns, and the variants, sources and recipes in it, with definitions."""
    frame = table.frame
    for name in table.get_headers():
        header, definition = describe_column(name)
        if definition:
            yield header if header == name else f"{header} ({name})", definition
    if has_variants := "variant" in frame or "best_variant" in frame:
        yield from ((name, describe_variant(name, plan)) for name in plan.variants)
    if has_variants or "source" in frame:
        yield from iter_source_terms(plan)
    if table.name in ("conem", "conem_recipes", "conem_words"):
        yield from CONEM_TERMS.items()
        yield from ((name, _describe_recipe(recipe)) for name, recipe in plan.recipes.items())


def _describe_recipe(recipe: dict[str, object]) -> str:
    start = {"random": "at random", "word": "from a word", "phrase": "from a phrase"}
    parts = [
        f"Embeddings start {start[str(recipe['initialization'])]}",
        recipe["tokens_per_concept"] and f"{recipe['tokens_per_concept']} tokens for each concept",
        f"concepts of one type are joined as: {recipe['composition']}",
        recipe["discriminative_weight"] and "a cross-entropy over the labels is added",
        recipe["similarity_weight"] and "the cosine between concepts is penalized",
        recipe["balanced"] and "labels have equal weight",
        recipe["learning_rate"] and f"the learning rate is {recipe['learning_rate']}",
    ]
    return "; ".join(part for part in parts if isinstance(part, str)) + "."
