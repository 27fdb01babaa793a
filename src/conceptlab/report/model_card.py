"""The README of an exported model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard, ModelCardData

from conceptlab.config.training import Variant
from conceptlab.downstream.prompts import PromptTemplate
from conceptlab.files import read_json
from conceptlab.report.table import escape_markdown
from conceptlab.report.training_code import render_nf4_config, render_training_code
from conceptlab.store.provenance import PROVENANCE_SUFFIX

_TEMPLATE = "---\n{{ card_data }}\n---\n\n{{ text }}"


def render_model_card(
    provenance: Mapping[str, Any],
    metrics: Mapping[str, Any] | None,
    *,
    is_adapter: bool,
    directory: Path | None = None,
) -> str:
    """`directory` is the model's in its study, whose report knows the source's settings."""
    settings, base = provenance["settings"], provenance["model"]
    identity = settings["identity"]
    metadata = ModelCardData(
        base_model=base["name"],
        library_name="peft" if is_adapter else "transformers",
        pipeline_tag="text-generation",
        tags=["conceptlab"],
    )
    facts = {
        "Base model": f"{base['name']}, revision {base['revision']}. Its licence applies",
        "Quantization of the base in training": settings["quantization"],
        "Post-training": "none"
        if identity["variant"] == "base"
        else f"the variant {identity['variant']}, on {identity['train_domain']}",
        "Seed": identity["seed"],
        "Made with": f"conceptlab {provenance['packages']['conceptlab']}",
    }
    if "variant" in settings:
        variant = Variant.model_validate(settings["variant"])
        # Formats 1 and 2 have built-in objectives only, and store no description.
        description = provenance.get("variant_description") or variant.describe()
        facts["Loss"] = description.removesuffix(".")
        if variant.source:
            facts["Source of the concept sets"] = variant.source
    elif description := provenance.get("variant_description"):  # of an external model
        facts["Post-training"] = description.removesuffix(".")
    if provenance.get("earlier_code"):
        facts["Made by earlier code"] = "; ".join(provenance["earlier_code"])
    if metrics:
        facts["Fine-tuning"] = f"{settings['training']['steps']} steps on {identity['task']}"
        facts["Test"] = (
            f"accuracy {metrics['accuracy']:.3f} and macro-F1 {metrics['macro_f1']:.3f} on "
            f"{metrics['n']} rows, of which the majority class has {metrics['majority_rate']:.3f}"
        )
    parts = [
        f"# {escape_markdown(' / '.join(provenance['wildcards'].values()))}",
        "\n".join(f"- {name}: {escape_markdown(str(fact))}." for name, fact in facts.items()),
        "## Use",
        "In this directory:",
        _indent_block(_render_loading_code(base["name"], settings["quantization"], is_adapter)),
        "A plain text begins with one start token: BOS, or else EOS. A conversation has the "
        "tokens of the chat template.",
    ]
    if "wording" in settings:
        template = PromptTemplate(**settings["wording"])
        exchange = "this prompt with a label and EOS"
        if template.prompt_format == "chat":
            exchange = "this user message, in the chat template, with a label and the end of turn"
        parts += [
            f"The model answers {exchange}. In training, each input was cut "
            f"to {template.max_column_tokens} tokens.",
            _indent_block(template.render_prompt([f"{{{column}}}" for column in template.columns])),
        ]
    if "variant" in settings:
        own = {"model": base, "post_training": settings.get("training", {})}
        study = _read_study_settings(directory, provenance) if directory else {}
        study |= own | {"quantization": settings["quantization"]}
        if code := render_training_code(variant, study):
            parts += ["## Train this variant on your own data", _indent_block(code)]
    text = "\n\n".join(parts)
    return str(ModelCard.from_template(metadata, template_str=_TEMPLATE, text=text)) + "\n"


def _read_study_settings(directory: Path, provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a report that was written after the model, if there is one."""
    for root in directory.parents[3:4]:  # above adapters/<domain>/<variant>/seed<n>
        for report in map(read_json, sorted(root.glob(f"report*{PROVENANCE_SUFFIX}"))):
            if report.get("finished", "") >= provenance.get("finished", ""):
                return dict(report.get("settings", {}).get("settings", {}))
    return {}


def _render_loading_code(base: str, quantization: str, is_adapter: bool) -> str:
    lines = ["import transformers", 'tokenizer = transformers.AutoTokenizer.from_pretrained(".")']
    load = "transformers.AutoModelForCausalLM.from_pretrained"
    if not is_adapter:
        return "\n".join([*lines, f'model = {load}(".")'])
    options = 'dtype="float32"'
    if nf4_line := render_nf4_config(quantization):
        lines.append(nf4_line)
        options += ", quantization_config=nf4"
    dequantize_call = ".dequantize()" if nf4_line else ""
    lines.append(f"base = {load}({base!r}, {options}){dequantize_call}")
    return "\n".join(["import peft", *lines, 'model = peft.PeftModel.from_pretrained(base, ".")'])


def _indent_block(text: str) -> str:
    """Return `text` as an indented code block, which no content can terminate."""
    return "\n".join(f"    {line}".rstrip() for line in text.splitlines())
