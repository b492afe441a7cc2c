import pytest

from tailrace.testing import Call, Fault, Reply, script
from tests.support.agents import Driver
from tests.support.server import new_id

CONFIG = """
[agents.agent]
tools = ["refund"]
environment = { REGION = "eu" }

[tools.refund]
type = "http"
method = "POST"
url = "${SHOP_URL}/{{REGION}}/refunds/{id}"
parameters = { id = "string" }
"""


@pytest.fixture(scope="module")
def driver(serve_for_module, sim, shop):
    server = serve_for_module(files={"tailrace.toml": CONFIG}, env={"SHOP_URL": shop.url})
    return Driver(server, sim)


def failing_after_a_refund(order):
    failure = Reply("Refunded.", fault=Fault(status=400, times=1))
    return script(Reply(calls=[Call("refund", id=order)]), failure, text=new_id())


def test_another_model_finishes_a_failed_turn_and_repeats_no_side_effect(driver, shop, thread):
    server, message = driver.server, failing_after_a_refund(order := new_id())
    assert driver.ask(message, conversation_id=thread).status == "failed"
    retried = server.http.post("/console/retry", json={"thread_id": thread, "model": "openai"})
    run = server.ended(retried.headers["X-Run-Id"])
    assert len(shop.seen(order)) == 1
    assert (run["status"], run["model"].partition(":")[0]) == ("completed", "openai")
    assert [text for _, text in server.history(thread)] == [message, "Refunded."]


def test_a_retry_never_puts_stored_variables_in_the_place_of_overrides(driver, thread):
    message = failing_after_a_refund(new_id())
    driver.ask(message, conversation_id=thread, environment_overrides={"REGION": "us"})
    refused = driver.server.http.post("/console/retry", json={"thread_id": thread})
    assert refused.status_code == 409
    assert "environment overrides" in refused.text
