"""A study that commit 72f378f made, with its store and its hard-linked views."""

import pandas as pd
import pytest

from helpers.recorded_studies import (
    STUDY,
    assert_accept_trains_nothing,
    assert_opens_in_every_command,
    extract_study,
)


@pytest.fixture
def directory(tmp_path):
    return extract_study(2, tmp_path)


def list_hard_links(directory):
    return [p for p in (directory / STUDY).rglob("*") if p.is_file() and p.stat().st_nlink > 1]


def test_format_2_study_opens_in_every_command(directory):
    assert_opens_in_every_command(directory)
    verdict = pd.read_csv(directory / STUDY / "partial/verdict.csv")
    assert verdict.query("metric == 'concept_ranking'").change.isna().all()


def test_accept_keeps_format_2_study_without_training(directory):
    assert list_hard_links(directory)
    assert_accept_trains_nothing(directory, "8a5a319d393a")
    assert not list_hard_links(directory)
