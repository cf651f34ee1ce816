"""Every recipe on the contributing page runs, and its own assertions hold."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "book" / "contributing.md").read_text(encoding="utf-8")
RECIPES = PAGE[PAGE.index("## Recipes") : PAGE.index("## Writing a chapter")]


def list_code_blocks(text):
    return re.findall(r"(?s)```python\n(.*?)```", text)


def test_every_recipe_has_code_with_an_assertion():
    _, *sections = RECIPES.split("\n### ")
    assert len(sections) >= 6
    for section in sections:
        assert "assert " in "".join(list_code_blocks(section)), section.splitlines()[0]


def test_recipes_and_chapter_preamble_run(tmp_path):
    # The recipes add entries to the package's tables, so they get an interpreter of their own.
    script = tmp_path / "recipes.py"
    script.write_text("\n".join(list_code_blocks(PAGE)), encoding="utf-8")
    process = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
