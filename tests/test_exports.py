import subprocess
import sys

import pytest

import tailrace


def test_the_public_api_is_these_names():
    assert tailrace.__all__ == ["Settings", "chat_model", "create_app"]
    assert [getattr(tailrace, name).__name__ for name in tailrace.__all__] == tailrace.__all__
    with pytest.raises(AttributeError, match="no attribute 'Engine'"):
        tailrace.Engine  # noqa: B018


def test_importing_the_package_loads_no_framework():
    code = "import sys, tailrace; assert not {'langchain_core', 'fastapi'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
