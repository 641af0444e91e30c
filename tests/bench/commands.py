"""Real output of everyday commands, in several languages, for the guard to find nothing in."""

import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

LANGUAGES = ["en", "de", "fr", "es", "it", "pt_BR", "ru", "zh_CN", "ja", "pl", "sv", "tr"]
_SET_UP = """git init -q -b main . && git init -q --bare .remote && git remote add origin .remote
echo .remote > .gitignore; echo 'int main() { int a; return b }' > main.c
printf 'def test_sum():\\n    assert sum([1, 2]) == 4\\n' > test_sum.py
git add . && git commit -qm 'Add the first files' && echo more >> main.c
git commit -qam 'Extend the program' && git push -q origin main && git reset -q --hard HEAD~
git checkout -qb topic && echo other >> main.c && git commit -qam 'Try another ending'
git checkout -q main && echo '// note' >> main.c && touch notes.txt"""
_COMMANDS = """
    git status; git log; git diff; git push origin main; git push; git pull; git merge topic
    git checkout topic; git branch -d topic; git commit; git stash pop; git rebase topic; git stauts
    git add .remote; git clone /missing; git show --stat; git tag -d v1; git bisect start; git help
    git commit -h; git clean; git init other; git checkout HEAD~0; git reflog
    ls -la; ls missing; ls --help; cp main.c; mv missing b; rm .git; rmdir .git; mkdir .git; df -h
    chmod x main.c; stat main.c; id; date; du -a .git/hooks; sha256sum *; wc *; sort --help; ln -s
    grep; grep -rn sum --include=*.py .; sed; find . -nmae x; diff main.c test_sum.py; tar
    tar -xf main.c; wget; make; make all; gcc -Wall main.c; ps -x --bad; free -h; kill; cd missing
    help read; bash --help; missing-command; apt show bash; apt-get -s remove make; dpkg -s git; apt
    uname -a; cat .git/config; cat .git/hooks/pre-push.sample; openssl rand -base64 300; cut
    python -m pytest -q; python -m json.tool main.c; python -m venv; python -c 'import nothing'
    git remote show origin; xz -l main.c; head --help
"""
_CHARS = 1500


def command_outputs(count, seed=0):
    """A seeded sample of the distinct outputs. A language that is not installed gives English."""
    found, commands = {}, re.split("[;\n]", _COMMANDS.strip())
    pairs = [(command.strip(), language) for command in commands for language in LANGUAGES]
    random.Random(seed).shuffle(pairs)
    for command, language in pairs:
        if len(found) < count and (output := _run(command, language)):
            found.setdefault(output, f"{command} ({language})")
    return {name: output for output, name in found.items()}


def _run(command, language):
    who = {
        f"GIT_{role}_{field}": "kim"
        for role in ("AUTHOR", "COMMITTER")
        for field in ("NAME", "EMAIL")
    }
    path = f"{Path(sys.executable).parent}:{os.defpath}"
    with tempfile.TemporaryDirectory() as folder:
        env = who | {"PATH": path, "HOME": folder, "LANG": "C.UTF-8", "LANGUAGE": language}
        script = f"({_SET_UP}) > /dev/null 2>&1; {command} 2>&1"
        done = subprocess.run(
            ["bash", "-c", script], cwd=folder, env=env, input=b"", capture_output=True, timeout=60
        )
    return done.stdout.decode(errors="replace")[:_CHARS].strip()
