"""Multiple-choice questions: ARC's if a file is given, and else made-up ones of the same size."""

import json

from tests.support.texts import words


def questions_in(path):
    """Each has a `question`, four `choices`, and the index of the right one as `label`."""
    if path is None:
        return [
            {
                "question": words(24, number).strip(),
                "choices": [words(6 + n, f"{number} {n}").strip() for n in range(4)],
                "label": 0,
            }
            for number in range(600)
        ]
    rows = map(json.loads, path.read_text("utf-8").splitlines())
    return [row for row in rows if len(row["choices"]) == 4]


def asked(question):
    return f"Question: {question['question']}\nAnswer:"


def answered(question):
    return f"{asked(question)} {question['choices'][question['label']]}\n\n"
