"""System programs that some tests need."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

JS_PROJECTS = Path(__file__).parents[1] / "js"


def require(name, *others, path=None):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    found = next(filter(None, (shutil.which(each, path=path) for each in (name, *others))), None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def run_node(project, script, *args, env=None):
    """Run `tests/js/PROJECT/SCRIPT` with that folder's packages, and parse the JSON it prints."""
    node, folder = require("node"), JS_PROJECTS / project
    _install(folder)
    done = subprocess.run(
        [node, script, *map(str, args)],
        cwd=folder,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def _install(folder):
    wanted, installed = (folder / "package.json").read_text(), folder / "node_modules" / ".wanted"
    installed.parent.mkdir(exist_ok=True)
    with FileLock(folder / ".install.lock"):
        if not installed.exists() or installed.read_text() != wanted:
            options = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
            subprocess.run([require("npm"), "install", *options], cwd=folder, check=True)
            installed.parent.mkdir(exist_ok=True)
            installed.write_text(wanted)
