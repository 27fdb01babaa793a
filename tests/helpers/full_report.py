"""Simulated results of the full study or of a smaller one, for tests of its tables and report."""

import itertools

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from conceptlab.config.report import ReportConfig
from conceptlab.files import write_json
from conceptlab.report.page import Report
from conceptlab.report.results import Plan, Results
from helpers.configs import load_preset
from helpers.texts import generate_sentences

EFFECTS = {"loss_context": 0.03, "loss_dictionary": -0.04}
MISSING_RUN = ("spam", "news", "augment_dictionary", 2)
UNUSUAL_TOKENS = [" новости", "新闻", "\ufffd", "🙂\x00", '#$%&~_^\\{}`"é ß þ']
SUBSTITUTES = ("thing", "object", "entity", "item")
LABELS = np.array(["a", "b"])[np.arange(200) % 2]


def build_full_report(directory):
    """Return the report of the full study with three seeds, which lacks `MISSING_RUN`."""
    config = build_config("seeds: [0, 1, 2]")
    return Report(config, Results(Simulation(directory, config).write_results()))


def build_config(*changes):
    study = load_preset(*changes)
    return ReportConfig.from_study(study, study.parts, with_settings=True)


class Simulation:
    """Writes every kind of result that `config` plans, with `EFFECTS`."""

    def __init__(self, directory, config, test_sentence_count=250, substitutes=SUBSTITUTES):
        self._directory, self._plan, self._files = directory, Plan.from_config(config), {}
        self._concepts = [*load_preset().catalog.concepts]
        self._test_sentence_count, self._substitutes = test_sentence_count, substitutes
        self._generator, plan = np.random.default_rng(0), self._plan
        runs = [
            (*model, seed)
            for model in plan.list_models(plan.trained)
            for seed in range(plan.count_runs(model[1]))
        ]
        self._runs = pd.DataFrame(runs, columns=["train_domain", "variant", "seed"])

    def write_results(self, with_conem_answers=False):
        """Return the files by kind. CONEM's answers are slow to resample."""
        self._write_scores()
        self._write_other_results()
        self._write_tasks()
        if "conem" in self._plan.parts:
            self._write_conem(with_conem_answers)
        return self._files

    def _save(self, kind, content):
        path = self._directory / f"{kind}{len(self._files.setdefault(kind, []))}"
        if isinstance(content, dict):
            write_json(path, content, sync=False)
        else:
            content.to_parquet(path)
        self._files[kind].append(path)

    def _cross_with_runs(self, rows, mean, deviation, noise):
        table = self._runs.merge(rows, "cross")
        own = np.tile(self._generator.normal(mean, deviation, len(rows)), len(self._runs))
        effect = table.variant.map(EFFECTS).fillna(0)
        return table, own + self._generator.normal(0, noise, len(table)), effect

    def _sample_answers(self, name):
        prediction = np.where(self._generator.random(len(LABELS)) < 0.85, LABELS, LABELS[::-1])
        groups = [f"{name}{index}" for index in range(len(LABELS))]
        return pd.DataFrame({"group": groups, "label": LABELS, "prediction": prediction})

    def _write_scores(self):
        domains = [name for name in self._plan.domains if name != "combined"]
        size = self._test_sentence_count * len(domains)
        texts = generate_sentences(2 * size)
        corpora = pd.DataFrame({"sentence": texts, "document": texts})
        corpora["domain"] = np.resize(domains, len(texts))
        corpora["split"] = np.repeat(["test", "train"], size)
        test = corpora[:size][["domain", "sentence"]]
        self._save("corpora", corpora)
        if "combined" in self._plan.domains:
            self._save("combined", corpora[corpora.index % size < self._test_sentence_count])
        rows, values, effect = self._cross_with_runs(test, -4, 0.6, 0.05)
        log_probs = 20 * (values - abs(effect))
        self._save("sentences", rows.assign(log_prob=log_probs, tokens=20, correct_tokens=6))
        spans = [
            (domain, text, text.index(f" {word}") + 1, word)
            for domain, text in test.values
            for word in text.split()[1:10:4] + text.split()[2:3]
        ]
        targets = pd.DataFrame(spans, columns=["domain", "sentence", "start", "word"])
        targets = targets.drop_duplicates(["sentence", "start"])
        targets = targets.merge(pd.DataFrame({"source": self._plan.sources}), "cross")
        members = [[word, *self._substitutes] for word in targets.word]
        ends = targets.start + targets.word.str.len()
        self._save("sets", targets.assign(members=members, end=ends, split="train"))
        member_rows = targets.assign(member=members).explode("member")
        rows, values, _ = self._cross_with_runs(member_rows, -9, 2, 0.1)
        self._save("members", rows.assign(log_prob=values, tempered_log_prob=values + 0.3))
        rows, values, effect = self._cross_with_runs(targets, 0.8, 0.05, 0.02)
        self._save("ranking", rows.assign(accuracy=values + effect))

    def _write_other_results(self):
        steps = pd.DataFrame({"step": range(1, 376)})
        rows, values, _ = self._cross_with_runs(steps, 0, 0.1, 0.05)
        losses = 3 + 20 / (rows.step + 20)
        curves = rows.assign(
            train_loss=losses + values, validation_loss=losses.where(rows.step % 25 == 0)
        )
        self._save("post_training_curves", curves[curves.variant != "base"])
        tasks = pd.DataFrame({"task": self._plan.tasks})
        self._save("fine_tuning_curves", curves[curves.step <= 100].merge(tasks, "cross"))
        words = pd.DataFrame(
            {"prompt": "It appeared in 53", "token": UNUSUAL_TOKENS, "probability": 0.1}
        )
        self._save("next_words", self._runs[self._runs.seed == 0].tail(5).merge(words, "cross"))
        rows, values, _ = self._cross_with_runs(pd.DataFrame({"row": range(300)}), 0, 1, 0.1)
        cosines = values + rows.row / 150
        self._save("sentence_scores", rows.assign(score=rows.row, cosine=cosines, gold="stsb"))
        dropped = {"x" * 300: 1, "not English": 2}
        self._save("counts", {"data": "新闻", "read": 5000, "dropped": dropped})
        self._save(
            "validation", self._runs.assign(concept_ranking=0.8, loss=3, cross_domain_loss=3)
        )

    def _write_tasks(self):
        plan, answers = self._plan, []
        runs = [
            ("base", "base", 0, False),
            *((*m, s, True) for m in plan.list_models(plan.trained) for s in plan.seeds),
        ]
        for task, run in itertools.product(plan.tasks, runs):
            if (task, *run[:3]) == MISSING_RUN:
                continue
            names = dict(zip(["train_domain", "variant", "seed", "tuned"], run, strict=True))
            rows = self._sample_answers(task)
            answers.append(rows.assign(**names, task=task, most_probable=rows.prediction))
            measures = dict.fromkeys(
                ["accuracy", "macro_f1", "most_probable_accuracy", "validation_accuracy"],
                (rows.prediction == rows.label).mean(),
            )
            others = {"task": task, "invalid_share": 0.0, "n": len(rows), "majority_rate": 0.5}
            self._save("metrics", names | measures | others)
        self._save("answers", pd.concat(answers))

    def _write_conem(self, with_answers):
        plan, generator = self._plan, self._generator
        methods = map("_".join, itertools.product(["separate", "combined"], ["paper", "best"]))
        for method, dataset in itertools.product([*plan.baselines, *methods], plan.datasets):
            if method.startswith("separate") and dataset in plan.held_out_datasets:
                continue
            names, rows = {"method": method, "dataset": dataset}, self._sample_answers(dataset)
            score = f1_score(rows.label, rows.prediction, average="macro")
            record = {"macro_f1": score, "label_shares": [0.5, 0.5], "n": len(rows)}
            self._save("conem_metrics", record | names | {"recipe": "phrases"})
            if with_answers:
                self._save("conem_answers", rows.assign(**names))
        trained = [name for name in plan.datasets if name not in plan.held_out_datasets]
        for run, recipe in itertools.product([*trained, "combined"], plan.recipes):
            record = {"run": run, "recipe": recipe, "validation_macro_f1": generator.random()}
            words = dict.fromkeys(self._concepts, UNUSUAL_TOKENS)
            self._save("conem_runs", record | {"nearest_words": words})
        for kind, scale in (("probes", 1), ("control_probes", 0.1)):
            values = scale * generator.random((1944, len(self._concepts) + 1))
            rows = pd.DataFrame(values, columns=[*self._concepts, "accuracy"])
            self._save(kind, rows.assign(layer=1 + rows.index % 12, epochs=rows.index % 3))
