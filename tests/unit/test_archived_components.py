"""The files of a user's components in an archive."""

from pathlib import Path

from conceptlab.components.reference import SOURCE, find_component
from conceptlab.report.archive import locate_component_files


def test_files_and_local_imports_are_located_without_running_them(tmp_path):
    texts = {
        "first/idea.py": "import conceptlab.concepts.sets, tools.words\nraise SystemExit",
        "first/tools/words.py": "raise SystemExit",
        "first/unused.py": "",
        "second/idea.py": "raise SystemExit",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    references = [f"{tmp_path}/{name}" for name in ("first/idea.py:f", "second/idea.py:f")]
    components = [find_component(SOURCE, each) for each in ["wordnet", *references, *references]]
    assert locate_component_files(components) == {
        Path("components/1/idea.py"): tmp_path / "first/idea.py",
        Path("components/1/tools/words.py"): tmp_path / "first/tools/words.py",
        Path("components/2/idea.py"): tmp_path / "second/idea.py",
    }
