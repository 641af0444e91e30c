"""Reads each part of the public surface as pairs of a name and its traits."""

import importlib
import inspect
import json
import tempfile
import tomllib
from pathlib import Path

import click
import msgspec
from prometheus_client.parser import text_string_to_metric_families

import scorer as package
from scorer.cli import main
from tests.released.stored_files import STORED, scorer
from tests.released.traits import REQUIRED, of_json, of_schema

_SCORE = {"prompt": "Ice is", "candidates": ["hot", "cold"]}
_EXPORTS = {
    "AsyncClient": "scorer.client",
    "Client": "scorer.client",
    "GuardResult": "scorer.api",
    "Score": "scorer.api",
    "ScorerError": "scorer.errors",
}
_PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__")


def python():
    for name, module in _EXPORTS.items():
        exported = getattr(package, name)
        at_home = getattr(importlib.import_module(module), name) is exported
        yield name, [f"in={module}"] * at_home + ["exported"] * (name in package.__all__)
        yield from _parameters(f"{name}()", exported, skip=0)
        if issubclass(exported, msgspec.Struct):
            (schema,), definitions = msgspec.json.schema_components([exported])
            yield from of_schema(name, schema, definitions, sent=False)
        for method, function in inspect.getmembers(exported, inspect.isfunction):
            if method in _PROTOCOLS or not method.startswith("_"):
                yield from _parameters(f"{name}.{method}()", function, skip=1)


def _parameters(name, function, skip):
    yield name, ["async" if inspect.iscoroutinefunction(function) else "sync"]
    for index, p in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            traits = [REQUIRED if p.default is p.empty else f"default={p.default!r}"]
            traits += [f"position={index}"] * (p.kind != p.KEYWORD_ONLY)
            yield f"{name} {p.name}", traits + ["keyword"] * (p.kind != p.POSITIONAL_ONLY)


def commands():
    root = click.Context(main, **main.context_settings)
    yield from _flags("scorer", main, root)
    for name in main.list_commands(root):
        command = main.get_command(root, name)
        context = click.Context(command, root, **command.context_settings)
        yield from _flags(f"scorer {name}", command, context)


def _flags(name, command, context):
    yield name, ["passes-unknown-flags"] * context.ignore_unknown_options
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for parameter in command.get_params(context):
        info = parameter.to_info_dict()
        kind = info["type"]
        traits = [kind["param_type"].removesuffix("Range").lower()]
        traits += [f"default={json.dumps(info['default'])}", f"values={info['nargs']}"]
        traits += [key for key in (REQUIRED, "multiple", "is_flag") if info.get(key)]
        traits += [f"variable={info['envvar']}"] * bool(info["envvar"])
        traits += [f"{end}imum={kind[end]}" for end in ("min", "max") if kind.get(end) is not None]
        if parameter in arguments:
            yield f"{name} argument-{arguments.index(parameter) + 1}", traits
        else:
            yield from ((f"{name} {flag}", traits) for flag in info["opts"])


def extras():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    yield "extras", project["optional-dependencies"]
    yield "scripts", project["scripts"]


def routes(server):
    document = server.http.get("/openapi.json").json()
    definitions = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield route, [] if "security" in operation else ["public"]
            bodies = {"request": operation.get("requestBody", {}), **operation["responses"]}
            for role, body in bodies.items():
                name = f"{route} {'error' if role[0] in '45' else role}"
                for media_type, content in body.get("content", {}).items():
                    where = f"{name}-event" if "x-event" in content else name
                    schema = content.get("x-event", content["schema"])
                    yield where, [media_type]
                    yield from of_schema(where, schema, definitions, sent=role == "request")
    for page in ("/", "/docs", "/openapi.json"):
        reply = server.http.get(page)
        yield f"GET {page}", [str(reply.status_code), reply.headers["content-type"].split(";")[0]]


def metrics(server):
    server.score(**_SCORE)
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        for sample in family.samples:
            if sample.name.startswith("scorer_") and not sample.name.endswith("_created"):
                yield sample.name, [family.type, *(f"label={label}" for label in sample.labels)]


def codes(server):
    changes = {
        "unknown field": {"candidate": "hot"},
        "wrong type": {"top_logprobs": "3"},
        "no candidates": {"candidates": None},
        "unknown token": {"logprob_token_ids": [10**7]},
        "long prompt": {"prompt": "a " * 40_000},
        "unknown task": {"task": "absent", "input": {}},
        "bad task": {"task": {"version": 1}, "input": {}},
        "field of the task": {"task": {"prompt": "Ice is"}, "input": {}},
        "repeated candidate": {"candidates": ["hot", "hot", "cold"]},
        "unlikely candidates": {"candidates": ["xylophone", "zebra"]},
    }
    for name, change in changes.items():
        reply = server.http.post("/v1/score", json=_SCORE | change)
        error = reply.json().get("error", {})
        yield name, [str(reply.status_code), *(f"{k}={error[k]}" for k in error if k != "message")]
        yield name, [f"warning={notice['code']}" for notice in reply.json().get("warnings", ())]


def json_output(server):
    jobs, tasks = STORED / "jobs", STORED / "tasks"
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "rows.csv")
        rows.write_bytes(b"".join((tasks / "tickets.csv").read_bytes().splitlines(True)[:21]))
        for args in (
            ["score", "Ice is", "hot", "cold"],
            ["guard", "-"],
            ["eval", jobs / "reviews.csv", "--task", jobs / "sentiment.toml"],
            ["calibrate", rows, "--task", tasks / "desk.toml", "-o", Path(folder, "fitted.toml")],
        ):
            done = scorer(*args, "--json", "--url", server.url, input="Lunch is at noon.")
            yield from of_json(args[0], json.loads(done.stdout))


WITHOUT_SERVICE = (python, commands, extras)
WITH_SERVICE = (routes, metrics, codes, json_output)
