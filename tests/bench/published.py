"""Reproduces GPT-2's published figures on ARC-Easy and LAMBADA with `scorer eval`.

python -m tests.bench.published DATA_FOLDER
"""

import json
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from tests.support.jobs import command, lines_of
from tests.support.server import GPT2, Server

ARC_TASK = r"""
prompt = "Question: {question}\nAnswer:"
candidates_from = "choices"
separator = " "
label = "label"
"""
LAMBADA_TASK = """
prompt = "{context}"
candidates = ["{word}"]
separator = " "
"""
PUBLISHED_ROWS = {"acc": 1041, "acc_norm": 938, "greedy_rate": 1678}
PUBLISHED_PERPLEXITY = 40.055
ROWS_OFF = 2


def split_last_word(row):
    context, _, word = row["text"].rpartition(" ")
    return {"context": context, "word": word}


def evaluate(url, rows, task):
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        file.write(task)
        file.flush()
        done = subprocess.run(
            command("eval", "-", "--task", file.name, "--url", url, "--json"),
            input="\n".join(map(json.dumps, rows)).encode(),
            stdout=subprocess.PIPE,
            check=True,
        )
    return json.loads(done.stdout)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--url", help="A service that has GPT-2 in float32. Default: start one.")
@click.option("--rows", type=int, help="Only the first rows of each set, to try the script.")
def main(data, url, rows):
    arc_rows = lines_of(data / "arc_easy_test.jsonl")[:rows]
    lambada_rows = map(split_last_word, lines_of(data / "lambada_openai_test.jsonl")[:rows])
    with ExitStack() as stack:
        url = url or stack.enter_context(Server(GPT2, "--dtype=float32")).url
        arc, lambada = evaluate(url, arc_rows, ARC_TASK), evaluate(url, lambada_rows, LAMBADA_TASK)

    print(f"{arc['model']}\n\n| Set | Metric | Published | scorer |\n|---|---|---|---|")
    missed = []
    for name, found, metric in [
        ("ARC-Easy", arc, "acc"),
        ("ARC-Easy", arc, "acc_norm"),
        ("LAMBADA", lambada, "greedy_rate"),
    ]:
        count, published = round(found[metric] * found["rows"]), PUBLISHED_ROWS[metric]
        print(f"| {name} | `{metric}` | {published:,} | {count:,} of {found['rows']:,} |")
        missed += [metric] * (abs(count - published) > ROWS_OFF)
    print(f"| LAMBADA | `perplexity` | {PUBLISHED_PERPLEXITY} | {lambada['perplexity']:.3f} |")
    missed += ["perplexity"] * (abs(lambada["perplexity"] - PUBLISHED_PERPLEXITY) > 0.01)
    if missed and not rows:
        raise click.ClickException(f"Not reproduced: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
