"""What the source imports and what `pyproject.toml` declares are the same."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Another library imports these for Tailrace, or they fill the `langgraph` namespace.
USED_INDIRECTLY = {"httptools", "python-multipart", "langgraph-checkpoint", "langgraph-sdk"}


def names(requirements):
    return {re.match(r"[\w-]+", each)[0].lower().replace("_", "-") for each in requirements}


def imported_by(files):
    modules = set()
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    packages = {module.partition(".")[0] for module in modules} - {*sys.stdlib_module_names}
    providers = packages_distributions()
    return names(min(providers[package], key=len) for package in packages - {"tailrace"})


def test_all_that_is_imported_is_declared_and_no_more():
    extras = [each for extra in PROJECT["optional-dependencies"].values() for each in extra]
    declared = names([*PROJECT["dependencies"], *extras]) - {"tailrace"}

    assert imported_by((ROOT / "src").rglob("*.py")) | USED_INDIRECTLY == declared


def test_the_lowest_versions_that_are_tested_are_the_floors():
    def release(version):
        return re.sub(r"(\.0)+$", "", version)

    pins = re.findall(r"^([\w-]+)==(\S+)", (ROOT / "requirements/lowest.txt").read_text(), re.M)
    tested = {(name, release(version)) for name, version in pins}
    floors = [re.match(r"([\w-]+).*?>=([\w.]+)", each) for each in PROJECT["dependencies"]]

    assert {(floor[1], release(floor[2])) for floor in floors} - tested == set()
