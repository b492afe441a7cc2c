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


def test_tokens_and_files_work_on_postgresql(serve, postgres, sim, thread):
    server = serve(env={"TAILRACE_DATABASE_URL": postgres.new_database()})
    v3 = V3(server, requests_per_minute=6)
    file = v3.upload("a.txt", b"UPLOADED")
    v3.ask(
        thread, thread, attachment_file_ids=[file["file_id"]], attachment_urls=["data:,ENCLOSED"]
    )
    assert all(text in sim.seen(thread)[0].question.text for text in ("UPLOADED", "ENCLOSED"))
    assert v3.http.get("/v3/agent/files").json() == {"files": [file]}
    assert v3.http.delete(f"/v3/agent/files/{file['file_id']}").status_code == 200
    assert 429 in {v3.http.get(file["url"]).status_code for _ in range(10)}
    assert server.command("token", "revoke", v3.token).returncode == 0
    assert v3.http.get("/v3/agent/models").status_code == 401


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
