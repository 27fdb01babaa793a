"""The column `language` of a table of targets."""

import pandas as pd

from conceptlab.errors import InputError
from conceptlab.languages.registry import ENGLISH


def assign_language(targets: pd.DataFrame, language: str) -> pd.DataFrame:
    """Add the column `language`, from which later stages read it. English tables have none."""
    return targets if language == ENGLISH else targets.assign(language=language)


def get_table_language(targets: pd.DataFrame, default: str = ENGLISH) -> str:
    codes = [*targets.language.fillna(default).unique()] if "language" in targets else []
    if codes[1:]:
        raise InputError(f"The column `language` of `targets` has {codes}, expected one language.")
    return str(codes[0]) if codes else default
