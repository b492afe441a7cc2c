"""`/v3` on a server with no configuration."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import require
from tests.support.server import clean_environment
from tests.support.shop import Shop
from tests.support.v3 import V3

DOCS = Path(__file__).parents[2] / "docs"


def test_a_url_may_not_lead_to_a_private_address(server):
    with Shop() as shop:
        refused = V3(server).post("Read it", attachment_urls=[f"{shop.url}/private"])
    assert (refused.status_code, refused.json()["code"]) == (400, "url_not_fetched")
    assert shop.requests == []


@pytest.mark.parametrize(
    ("page", "printed"),
    [("v3.md", ['"status":"completed"', '"text/csv"']), ("access.md", ['"runs":', "Revoked"])],
)
def test_the_shell_examples_in_the_docs_work(server, page, printed):
    require("curl")
    script = "".join(re.findall("```sh\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    output = subprocess.check_output(
        [require("sh"), "-ec", script.replace("http://127.0.0.1:8080", server.url)],
        cwd=server.folder,
        env=clean_environment() | {"PATH": path},
        text=True,
    )
    assert [text for text in printed if text not in output] == []
