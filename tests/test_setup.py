"""`scripts/setup`, on a project that installs without a package index."""

import os
import shutil
import subprocess
import venv
from pathlib import Path

PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
from zipfile import ZipFile

def build_editable(folder, *_, **__):
    name = "tiny-1-py3-none-any.whl"
    with ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.writestr("tiny.py", "")
        metadata = "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1"
        wheel.writestr("tiny-1.dist-info/METADATA", metadata)
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    return name
"""


def test_an_environment_without_pip_is_used(tmp_path):
    """As uv makes them."""
    shutil.copytree(Path(__file__).parents[1] / "scripts", tmp_path / "scripts")
    (tmp_path / "requirements").mkdir()
    (tmp_path / "requirements/runtime.txt").touch()
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "backend.py").write_text(BACKEND)
    venv.create(tmp_path / ".venv", symlinks=True)

    subprocess.run([tmp_path / "scripts/setup"], env=os.environ | {"PIP_NO_INDEX": "1"}, check=True)

    assert list(tmp_path.glob(".venv/lib/*/site-packages/tiny.py"))
