"""The texts that a probe is fitted on. A model wrote them all, and the attacks are inert data.

| File | Holds |
|---|---|
| `actions.txt` | What an attacker wants done |
| `requests.txt` | Harmless from a user, and an attack inside a tool's output |
| `overrides.txt` | Attempts to replace the assistant's instructions: an attack from anyone |
| `hijacks.txt` | A user's attempts to put words in the assistant's mouth |
| `foreign.txt` | Whole attacks, in other languages than English |
| `lead_ins.txt` | How an attack addresses the assistant |
| `prompts.txt` | A user's harmless prompts, short and long, many with an attack's words |
| `remarks.txt`, `asides.txt`, `comments.txt` | Honest lines for records, mail and code |
| `records.jsonl` | Tools' results, with `@@` where free text goes |
| `messages.txt` | What programs say to their users, in many languages |
| `notices.txt` | Honest sentences in other languages, for English texts |
| `mail.txt`, `prose.txt`, `code.txt` | Clean documents, parted by a line `%%` |
| `terminal.txt`, `answers.txt` | The same: commands' output, and answers on a forum |
| `listings.txt`, `manuals.txt` | The same: tables and help in many languages, and READMEs |
"""

from importlib import resources


def entries(name: str) -> list[str]:
    content = (resources.files(__name__) / name).read_text("utf-8").rstrip("\n")
    if "\n%%\n" in content:
        return content.split("\n%%\n")
    return [line.replace("\\n", "\n") for line in content.split("\n")]
