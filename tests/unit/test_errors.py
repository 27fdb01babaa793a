"""Spelling suggestions."""

import pytest

from conceptlab.errors import suggest_choices, suggest_spelling


@pytest.mark.parametrize(
    ("value", "choices", "expected"),
    [
        ("language", ["catalog", "model"], "Choices: catalog, model."),
        ("catalogue", ["catalog", "model"], "Did you mean 'catalog'? Choices: catalog, model."),
        ("nf8", ["none", "nf4"], "Did you mean 'nf4'? Choices: none, nf4."),
        ("verb", ["NOUN", "VERB"], "Did you mean 'VERB'? Choices: NOUN, VERB."),
        (3, [1, 2], "Choices: 1, 2."),
        ("text", [], "There is nothing to choose from."),
    ],
)
def test_only_a_close_spelling_is_suggested(value, choices, expected):
    assert suggest_choices(value, choices) == expected


def test_distant_value_has_no_spelling_suggestion():
    assert suggest_spelling("language", ["catalog"]) == ""
