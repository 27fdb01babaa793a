"""Simulated results of the full study with three seeds, for tests of its tables and report."""

import itertools

import numpy as np
import pandas as pd

from conceptlab.config.report import ReportConfig
from conceptlab.files import write_json
from conceptlab.report.page import Report
from conceptlab.report.results import Plan, Results
from helpers.configs import load_preset
from helpers.texts import generate_sentences

EFFECTS = {"loss_context": 0.03, "loss_dictionary": -0.04}
MISSING_RUN = ("spam", "news", "augment_dictionary", 2)
UNUSUAL_TOKENS = [" новости", "新闻", "\ufffd", "🙂\x00", '#$%&~_^\\{}`"é ß þ']


def build_full_report(directory):
    study = load_preset("seeds: [0, 1, 2]")
    config = ReportConfig.from_study(study, study.parts, with_settings=True)
    plan, generator, files = Plan.from_config(config), np.random.default_rng(0), {}

    def save(kind, content):
        path = directory / f"{kind}{len(files.setdefault(kind, []))}"
        write_json(path, content, sync=False) if isinstance(content, dict) else content.to_parquet(
            path
        )
        files[kind].append(path)

    runs = pd.DataFrame(
        [
            (*model, seed)
            for model in plan.list_models(plan.trained)
            for seed in range(plan.count_runs(model[1]))
        ],
        columns=["train_domain", "variant", "seed"],
    )

    def cross_with_runs(rows, mean, deviation, noise):
        table = runs.merge(rows, "cross")
        own = np.tile(generator.normal(mean, deviation, len(rows)), len(runs))
        effect = table.variant.map(EFFECTS).fillna(0)
        return table, own + generator.normal(0, noise, len(table)), effect

    texts = generate_sentences(1500)
    corpora = pd.DataFrame({"sentence": texts, "domain": study.domains * 500, "document": texts})
    corpora["split"] = np.repeat(["test", "train"], 750)
    test = corpora[:750][["domain", "sentence"]]
    save("corpora", corpora)
    save("combined", corpora[corpora.index % 750 < 250])
    rows, values, effect = cross_with_runs(test, -4, 0.6, 0.05)
    save(
        "sentences", rows.assign(log_prob=20 * (values - abs(effect)), tokens=20, correct_tokens=6)
    )
    spans = [
        (n, t, t.index(f" {w}") + 1, w)
        for n, t in test.values
        for w in t.split()[1:10:4] + t.split()[2:3]
    ]
    targets = pd.DataFrame(spans, columns=["domain", "sentence", "start", "word"]).drop_duplicates(
        ["sentence", "start"]
    )
    targets = targets.merge(pd.DataFrame({"source": plan.sources}), "cross")
    members = [[word, "thing", "object", "entity", "item"] for word in targets.word]
    sets = targets.assign(
        members=members, end=targets.start + targets.word.str.len(), split="train"
    )
    save("sets", sets)
    rows, values, _ = cross_with_runs(targets.assign(member=members).explode("member"), -9, 2, 0.1)
    save("members", rows.assign(log_prob=values, tempered_log_prob=values + 0.3))
    rows, values, effect = cross_with_runs(targets, 0.8, 0.05, 0.02)
    save("ranking", rows.assign(accuracy=values + effect))
    rows, values, _ = cross_with_runs(pd.DataFrame({"step": range(1, 376)}), 0, 0.1, 0.05)
    losses = 3 + 20 / (rows.step + 20)
    curves = rows.assign(
        train_loss=losses + values, validation_loss=losses.where(rows.step % 25 == 0)
    )
    save("post_training_curves", curves[curves.variant != "base"])
    save(
        "fine_tuning_curves",
        curves[curves.step <= 100].merge(pd.DataFrame({"task": plan.tasks}), "cross"),
    )
    words = pd.DataFrame(
        {"prompt": "It appeared in 53", "token": UNUSUAL_TOKENS, "probability": 0.1}
    )
    save("next_words", runs[runs.seed == 0].tail(5).merge(words, "cross"))
    rows, values, _ = cross_with_runs(
        pd.DataFrame({"row": range(300), "gold": "新闻 stsb"}), 0, 1, 0.1
    )
    save(
        "sentence_scores", rows.assign(score=rows.row, cosine=values + rows.row / 150, gold="stsb")
    )
    save("counts", {"data": "新闻", "read": 5000, "dropped": {"x" * 300: 1, "not English": 2}})

    labels, answers = np.array(["a", "b"])[np.arange(200) % 2], []
    for task, model, seed in itertools.product(
        plan.tasks, plan.list_models(plan.trained), plan.seeds
    ):
        if (task, *model, seed) != MISSING_RUN:
            names = {
                "task": task,
                "train_domain": model[0],
                "variant": model[1],
                "seed": seed,
                "tuned": True,
            }
            prediction = np.where(generator.random(200) < 0.85, labels, labels[::-1])
            rows = pd.DataFrame({"group": [f"{task}{n}" for n in range(200)], "label": labels})
            answers.append(rows.assign(**names, prediction=prediction, most_probable=prediction))
            measures = dict.fromkeys(
                ["accuracy", "macro_f1", "most_probable_accuracy"], (prediction == labels).mean()
            )
            save(
                "metrics", names | measures | {"invalid_share": 0.0, "n": 200, "majority_rate": 0.5}
            )
    save("answers", pd.concat(answers))

    concepts = [*study.catalog.concepts]
    methods = [
        *plan.baselines,
        *(f"{a}_{b}" for a in ("separate", "combined") for b in ("paper", "best")),
    ]
    for method, dataset in itertools.product(methods, plan.datasets):
        record = {"macro_f1": generator.uniform(0.3, 0.9), "label_shares": [0.5, 0.5], "n": 200}
        save("conem_metrics", record | {"method": method, "dataset": dataset, "recipe": "phrases"})
    for run, recipe in itertools.product([*study.conem.datasets, "combined"], plan.recipes):
        record = {"run": run, "recipe": recipe, "validation_macro_f1": generator.random()}
        save("conem_runs", record | {"nearest_words": dict.fromkeys(concepts, UNUSUAL_TOKENS)})
    probes = pd.DataFrame(generator.random((1944, 16)), columns=[*concepts, "accuracy"])
    for kind in ("probes", "control_probes"):
        save(kind, probes.assign(layer=1 + probes.index % 12, epochs=probes.index % 3))
    return Report(config, Results(files))
