"""Where every artifact is under `results/<study>/`.

`{model}` is `base` or `<domain>/<variant>`. `{parent}` is `base` or `<model>/seed<seed>`.
Each point of a sweep has the same layout under `sweep/<point>/`.
"""

from collections.abc import Iterable
from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).parents[1] / "project"
"""The directory with the Snakefile: inside an installed package, or around a checkout's."""
if not PROJECT_DIRECTORY.is_dir():
    PROJECT_DIRECTORY = Path(__file__).parents[3]
STUDY_FILE = "conceptlab.yaml"
ARCHIVE_MANIFEST = "conceptlab-archive.json"
TABLE_FORMATS = ("csv", "md", "tex")
FIGURE_FORMATS = ("pdf", "svg")
POINT_WILDCARD = "{point}"
TABLE_MODULES = {
    "ncp": ("verdict", "metrics", "perplexity", "next_words", "downstream", "inputs", "evidence"),
    "conem": ("conem",),
    "probes": ("probes",),
}
"""By part, the modules of `conceptlab.report` whose `build_tables` returns its tables."""
TABLE_RULES = {part: [f"tabulate_{n}" for n in names] for part, names in TABLE_MODULES.items()}
IMPORT_RULES = ("import_adapter", "import_model")
PARENT_RULES = ("post_train", *IMPORT_RULES)
"""The rules that write a variant's model."""
SWEEP_TABLES = ("sweep", "sweep_selection")
FIGURE_INPUTS = {
    "verdict": (),
    "transfer": ("sentences", "corpora", "combined"),
    "post_training_loss": ("post_training_curves",),
    "fine_tuning_loss": ("fine_tuning_curves",),
    "probes": ("probes", "control_probes"),
}
"""The kinds of result that each figure reads. The verdict's are those of its table."""
COLLECTED_DIRECTORY = "collected"  # under data_dir, so that it outlives the results
REPLY_CACHE_DIRECTORY = "cache/replies"
MODEL_LOCATIONS_FILE = "downloads/model_directories.json"


def list_table_modules(parts: Iterable[str]) -> list[str]:
    return [f"conceptlab.report.{name}" for part in parts for name in TABLE_MODULES[part]]


def list_figures(part: str, has_tasks: bool) -> list[str]:
    ncp = ["verdict", "transfer", "post_training_loss", *["fine_tuning_loss"] * has_tasks]
    return {"ncp": ncp, "conem": [], "probes": ["probes"]}[part]


def fill(pattern: str, **values: object) -> str:
    """Apply `values` to the wildcards of `pattern`, and keep `{point}`."""
    return pattern.format(point=POINT_WILDCARD, **values)


class StudyPaths:
    def __init__(self, results_dir: str, study: str, full_weights: bool, point: str = "") -> None:
        self.get_parent_files = get_model_files if full_weights else get_adapter_files
        root = self.root = str(Path(results_dir, study, point and f"sweep/{point}").expanduser())
        self.overlaps = f"{root}/corpora/overlaps.json"
        self.base_model = f"{root}/downloads/base_model.json"
        self.source_model = f"{root}/downloads/sources/{{source}}.json"
        self.hub_corpus = f"{root}/downloads/corpora/{{domain}}/train.parquet"
        self.collected = f"{root}/downloads/corpora/{{domain}}/collected.parquet"
        self.hub_task = f"{root}/downloads/tasks/{{task}}"
        self.sentences = f"{root}/corpora/{{domain}}/sentences.parquet"
        self.corpus_counts = f"{root}/corpora/{{domain}}/counts.json"
        self.nouns = f"{root}/corpora/{{domain}}/nouns.parquet"
        self.replies = f"{root}/concepts/{{source}}/{{domain}}/replies.parquet"
        self.ranking = f"{root}/concepts/{{source}}/{{domain}}/ranking.parquet"
        self.quality = f"{root}/concepts/{{source}}/quality.json"
        self.similarity = f"{root}/similarity/{{parent}}/correlations.parquet"
        self.sets = f"{root}/concepts/{{source}}/{{domain}}/sets.parquet"
        self.distractors = f"{root}/concepts/{{source}}/{{domain}}/distractors.parquet"
        self.concept_ranking = f"{root}/concept_ranking/{{parent}}/on_{{domain}}/targets.parquet"
        self.validation = f"{root}/validation/{{parent}}/scores.parquet"
        self.hub_ratings = f"{root}/downloads/ratings/{{ratings}}/test.parquet"
        self.rated_substitutes = f"{root}/substitute_ranking/targets.parquet"
        self.substitute_scores = f"{root}/substitute_ranking/{{parent}}/scores.parquet"
        self.rated_sentences = f"{root}/sentence_similarity/pairs.parquet"
        self.sentence_scores = f"{root}/sentence_similarity/{{parent}}/scores.parquet"
        self.metric_scores = f"{root}/metrics/{{metric}}/{{parent}}/on_{{test_set}}/scores.parquet"
        self.benchmark_manifest = f"{root}/downloads/benchmarks/{{benchmark}}.json"
        self.benchmark = f"{root}/benchmarks/{{benchmark}}/{{parent}}"
        self.adapter = f"{root}/adapters/{{domain}}/{{variant}}/seed{{seed}}"
        self.parent_adapter = f"{root}/adapters/{{parent}}"
        self.perplexity = f"{root}/perplexity/{{parent}}/on_{{domain}}"
        self.next_words = f"{root}/perplexity/next_words.parquet"
        self.task_rows = f"{root}/tasks/{{task}}/rows.parquet"
        self.task_counts = f"{root}/tasks/{{task}}/counts.json"
        self.untuned = f"{root}/untuned/{{task}}"
        self.fine_tuned = f"{root}/fine_tuned/{{task}}/{{model}}/seed{{seed}}"
        self.conem_model = f"{root}/downloads/conem_model.json"
        self.hub_dataset = f"{root}/downloads/datasets/{{dataset}}"
        self.dataset_rows = f"{root}/conem/datasets/{{dataset}}/rows.parquet"
        self.dataset_counts = f"{root}/conem/datasets/{{dataset}}/counts.json"
        self.concept_run = f"{root}/conem/runs/{{run}}/{{recipe}}"
        self.probes = f"{root}/conem/probes/probes.parquet"
        self.control_probes = f"{root}/conem/probes/control.parquet"
        self.part_report = f"{root}/report_{{part}}.html"
        self.report = f"{root}/report.html"
        self.partial = f"{root}/partial"

    def get_classified(self, method: str, dataset: str = "{dataset}") -> str:
        return f"{self.root}/conem/classified/{dataset}/{method}"

    def get_tables(self, *names: str) -> dict[str, list[str]]:
        return {n: [f"{self.root}/tables/{n}.{kind}" for kind in TABLE_FORMATS] for n in names}

    def get_figure(self, name: str) -> dict[str, str]:
        return {kind: f"{self.root}/figures/{name}.{kind}" for kind in FIGURE_FORMATS}

    def get_log(self, *parts: str) -> str:
        return f"{self.root}/logs/{'/'.join(parts)}.log"


def get_adapter_files(directory: str) -> dict[str, str]:
    return {
        "weights": f"{directory}/adapter_model.safetensors",
        "adapter_config": f"{directory}/adapter_config.json",
    }


def get_model_files(directory: str) -> dict[str, str]:
    return {"weights": f"{directory}/model.safetensors", "model_config": f"{directory}/config.json"}


def get_split_files(directory: str) -> dict[str, str]:
    return {split: f"{directory}/{split}.parquet" for split in ("train", "validation", "test")}


def get_curve_file(directory: str) -> str:
    return f"{directory}/curve.parquet"


def get_score_files(directory: str) -> dict[str, str]:
    return {
        "sentences": f"{directory}/sentences.parquet",
        "members": f"{directory}/members.parquet",
    }


def get_result_files(directory: str) -> dict[str, str]:
    return {
        "metrics": f"{directory}/metrics.json",
        "predictions": f"{directory}/predictions.parquet",
    }


def get_benchmark_files(directory: str) -> dict[str, str]:
    return {name: f"{directory}/{name}.parquet" for name in ("metrics", "documents")}


def get_live_directory(study_directory: Path, first_output: Path) -> Path:
    """Return where a training job writes its metrics as it runs."""
    return study_directory / "live" / first_output.parent.relative_to(study_directory)


def get_run_files(directory: str) -> dict[str, str]:
    return {
        "embeddings": f"{directory}/embeddings.safetensors",
        "summary": f"{directory}/summary.json",
    }
