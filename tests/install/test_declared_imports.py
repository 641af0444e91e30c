"""The development environment has every package, so only the source shows a missing one."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def third_party_imports(path):
    """Those inside functions too."""
    modules = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.append(node.module)
    return {name.partition(".")[0] for name in modules} - {"scorer", *sys.stdlib_module_names}


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = names(project["dependencies"]).union(
        *map(names, project["optional-dependencies"].values())
    )
    providers = packages_distributions()
    from_vllm = names(line for line in requires(providers["vllm"][0]) if "extra ==" not in line)
    from_vllm |= names(requires("torch")) & {"triton"}  # torch pins the one that suits it.

    imports = {path: third_party_imports(path) for path in (ROOT / "scorer").rglob("*.py")}
    assert {"msgspec", "vllm"} <= set().union(*imports.values())
    undeclared = []
    for path, modules in imports.items():
        in_engine = path.is_relative_to(ROOT / "scorer" / "engine")
        allowed = declared | from_vllm if in_engine else declared
        undeclared += [
            f"{path.relative_to(ROOT)} imports {module}"
            for module in modules
            if not names(providers.get(module, [module])) & allowed
        ]
    assert undeclared == []
