"""Local tasks of lm-evaluation-harness."""

import yaml

from helpers.model_fixtures import ROOT

DEFINITIONS = {
    "choice": {
        "output_type": "multiple_choice",
        "doc_to_text": "Review: {{text}}\nSentiment:",
        "doc_to_choice": ["negative", "positive"],
        "doc_to_target": "{{ ['negative', 'positive'].index(label) }}",
    },
    "cloze": {
        "output_type": "loglikelihood",
        "doc_to_text": "{{text}}",
        "doc_to_target": " {{label}}",
    },
    "rolling": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "{{text}}",
    },
    "generation": {
        "output_type": "generate_until",
        "doc_to_text": "text",
        "doc_to_target": "label",
    },
}


def write_harness_tasks(directory, data=ROOT / "examples/tasks/reviews.csv"):
    directory.mkdir(exist_ok=True)
    source = {"dataset_path": "csv", "dataset_kwargs": {"data_files": {"test": str(data)}}}
    for name, definition in DEFINITIONS.items():
        task = {"task": name, "test_split": "test", **source, **definition}
        (directory / f"{name}.yaml").write_text(yaml.safe_dump(task))
    return sorted(directory.iterdir())
