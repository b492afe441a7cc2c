import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[3] / "docs" / "langserve.md").read_text()


@pytest.mark.parametrize("code", re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), ids=len)
def test_an_example_prints_the_answer(runnables, capsys, code):
    exec(code.replace("http://127.0.0.1:8080", runnables.url), {})
    assert "scripted" in capsys.readouterr().out
