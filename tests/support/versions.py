"""Marks for what a library cannot do at the lowest version that Tailrace allows."""

from importlib.metadata import version

import pytest
from packaging.version import Version


def has(package, lowest):
    return Version(version(package)) >= Version(lowest)


def needs(package, lowest):
    return pytest.mark.skipif(not has(package, lowest), reason=f"needs {package} {lowest}")
