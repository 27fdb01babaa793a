"""The shipped presets as validated studies."""

import yaml
from snakemake.utils import update_config

from conceptlab.config.study import load_study
from conceptlab.pipeline.configuration import read_config


def load_preset(*changes):
    config = {}
    for change in changes:
        update_config(config, yaml.safe_load(change))
    return load_study(read_config(config))
