"""The settings that the jobs of a study read."""

from conceptlab.config.conem import parse_concepts
from conceptlab.config.study import Study

NCP_SECTIONS = ("model", "quantization", "sentences", "sets", "post_training")
TASK_SECTIONS = ("fine_tuning", "task_rows")


def list_catalog_names(study: Study) -> dict[str, list[str]]:
    """Return, for each section of the catalog, the entries that the study refers to."""
    datasets = [study.catalog.datasets[name] for name in study.conem.all_datasets]
    sources = [*study.scored_sources, *study.judged_sources, *study.roles.values()]
    concepts = "".join(each.concepts + "".join(each.label_concepts) for each in datasets)
    return {
        "corpora": study.domains,
        "sources": [*sources, *map(study.resolve_origin, sources)],
        "variants": study.variants,
        "metrics": [*study.catalog_metrics],
        "tasks": study.tasks,
        "datasets": study.conem.all_datasets,
        "concepts": parse_concepts(concepts),
        "recipes": [*study.conem.recipes, study.probes.recipe],
    }


def explain_unused_setting(study: Study, path: tuple[str, ...]) -> str | None:
    """Return why no result of `study` depends on the setting at `path`, or None if one does."""
    section, *rest = path
    catalog_section, name = [*rest, "", ""][:2] if section == "catalog" else ("", "")
    is_conem = section == "conem" or catalog_section in ("datasets", "concepts", "recipes")
    if section == "probes" and "probes" not in study.parts:
        return "`parts` does not list probes"
    if is_conem and study.parts == ["ncp"]:
        return "`parts` lists neither conem nor probes"
    is_ncp = section in (*NCP_SECTIONS, *TASK_SECTIONS) or (catalog_section and not is_conem)
    if is_ncp and "ncp" not in study.parts:
        return "`parts` does not list ncp"
    if section in TASK_SECTIONS and not study.tasks:
        return "`tasks` is empty"
    if name and name not in _list_read_entries(study, catalog_section):
        return f"the study does not use {name!r} of `catalog.{catalog_section}`"
    if path[:2] == ("post_training", "lora") and study.post_training.full_weights:
        return "`post_training.full_weights` trains no adapter"
    if path == ("sets", "max_failed_share"):
        return "it only decides whether a source is refused"
    if path == ("sets", "max_members") and not [*study.scored_sources, *study.judged_sources]:
        return "no listed variant has a source"
    return None


def _list_read_entries(study: Study, section: str) -> list[str]:
    if section != "sources":
        return list_catalog_names(study)[section]
    # A role that no variant uses matters only if it decides the sentences or the targets.
    used = [*study.scored_sources, *study.judged_sources]
    return [*used, *map(study.resolve_origin, used), *study.target_sources]
