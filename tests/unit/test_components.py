"""References to components, their settings, their errors, and the code that a key holds."""

import sys

import pytest

from conceptlab.components.loading import bind_settings, locate_user_errors
from conceptlab.components.reference import METRIC, find_component
from conceptlab.errors import InputError
from conceptlab.store.code import collect_component_files, hash_source_files

IDEA = '''
from typing import TYPE_CHECKING, Literal
import {helper}
if TYPE_CHECKING:
    import pandas as pd
open("imported", "w").close()

def score(rows: pd.DataFrame, *, margin: float = 1.0, copy: "Literal['a', 'b']" = "a"):
    """Adds a
    margin.

    Details."""
    return {helper}.divide(margin, rows), copy
'''
HELPER = "def divide(a, b):\n    return a / b\n"


@pytest.fixture(params=["file", "module", "entry_point"])
def idea(request, tmp_path, monkeypatch):
    """Return a component, and the path of the module that it imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    name = tmp_path.name
    directory = tmp_path / name
    directory.mkdir()
    is_file = request.param == "file"
    helper = directory / f"{name}_helper.py"
    module = helper.stem if is_file else f"{name}.{helper.stem}"
    (directory / "idea.py").write_text(IDEA.format(helper=module))
    helper.write_text(HELPER)
    if is_file:
        return find_component(METRIC, f"{name}/idea.py:score"), helper
    (directory / "__init__.py").write_text("open('imported', 'w').close()")
    metadata = tmp_path / f"{name}-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[conceptlab.metrics]\n{name} = {name}.idea:score")
    monkeypatch.syspath_prepend(tmp_path)
    return find_component(
        METRIC, f"{name}.idea:score" if request.param == "module" else name
    ), helper


def test_description_and_key_need_no_import(idea, tmp_path):
    component, helper = idea
    assert component.description == "Adds a margin."
    assert component.drop_default_settings({"margin": 1, "copy": "b"}) == {"copy": "b"}
    first = hash_source_files(collect_component_files(component))
    helper.write_text(f"# A comment.\n{HELPER}")
    helper.with_name("unrelated.py").write_text("x = 1")
    assert hash_source_files(collect_component_files(component)) == first
    helper.write_text(HELPER.replace("/", "*"))
    assert hash_source_files(collect_component_files(component)) != first
    assert not (tmp_path / "imported").exists()


def test_settings_are_validated_from_annotations(idea):
    component, _ = idea
    assert bind_settings(component, {"margin": "3"})(2) == (1.5, "a")
    for settings, message in [
        ({"margn": 1}, "Unknown key 'margn'.*margin"),
        ({"margin": "wide"}, "margin: .*number.*'wide'"),
        ({"copy": "c"}, "copy: .*'a' or 'b'"),
    ]:
        with pytest.raises(InputError, match=message):
            bind_settings(component, settings)


def test_error_names_the_file_and_line(idea):
    component, helper = idea
    message = f"{helper}, line 2, in divide: ZeroDivisionError"
    with pytest.raises(InputError, match=message), locate_user_errors():
        bind_settings(component, {})(0)


@pytest.mark.parametrize(
    ("reference", "text", "message"),
    [
        ("absent.py:score", "", "absent.py, which is missing"),
        ("absent.module:score", "", "not installed"),
        ("absent", "", "'absent' is unknown"),
        ("idea.py:scor", "def score(): pass", "no function 'scor'.*score"),
        ("idea.py:score", "\ndef score(:", "idea.py, line 2: SyntaxError"),
        ("idea.py:score", "\n\nimport absent", "idea.py, line 3, in <module>: ModuleNotFound"),
    ],
)
def test_bad_reference_names_its_cause(tmp_path, monkeypatch, reference, text, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "idea.py").write_text(text)
    with pytest.raises(InputError, match=message):
        component = find_component(METRIC, reference)
        collect_component_files(component)
        bind_settings(component, {})
