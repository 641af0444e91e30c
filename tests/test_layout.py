"""What `make lint` cannot say about the layout."""

import re
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "scorer"


def modules_with(pattern):
    found = (path for path in SOURCE.rglob("*.py") if re.search(pattern, path.read_text()))
    return {path.relative_to(SOURCE).as_posix() for path in found}


def test_few_modules_are_loose_at_the_top():
    assert len(list(SOURCE.glob("*.py"))) <= 5


def test_only_the_format_and_its_compiler_look_at_a_tasks_mode():
    readers = modules_with(r"(task|guard)\.(question|window|fit|probe|rerank)\b")
    assert {name for name in readers if not name.startswith("tasks/")} == {"predict/compile.py"}


def test_prompts_are_built_in_one_place():
    assert modules_with(r"template\.render\(|tokenizer\.activate\(") == {
        "text/prompt_builder.py",
        "text/template.py",
    }
