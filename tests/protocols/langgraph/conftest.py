from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from tests.support.shop import Shop

CONFIG = """
[agents.agent]
description = "Looks after orders."
tools = ["web", "refund"]
sub_agents = ["researcher"]

[agents.researcher]

[agents.tally]
graph = "graphs.py:tally"

[agents.team]
graph = "graphs.py:team"

[agents.unreduced]
graph = "graphs.py:counter"

[tools.refund]
type = "http"
description = "Refund an order."
method = "POST"
url = "${SHOP_URL}/refunds/{order_id}"
parameters = { order_id = "string" }
approval = true
"""


@pytest.fixture(scope="session")
def shop():
    with Shop() as shop:
        yield shop


@pytest.fixture(scope="session")
def server(serve_for_session, shop):
    files = {
        "tailrace.toml": CONFIG,
        "graphs.py": (Path(__file__).parent / "graphs.py").read_text(),
    }
    return serve_for_session(files=files, env={"SHOP_URL": shop.url})


@pytest.fixture(scope="session")
def client(server):
    with get_sync_client(url=server.url, api_key=None) as client:
        yield client


@pytest.fixture
def thread(client):
    return client.threads.create()["thread_id"]
