import json

from prometheus_client.parser import text_string_to_metric_families

from tailrace.testing import Fault, Reply, script
from tests.support.collector import Collector
from tests.support.server import wait_until
from tests.support.tokens import bearer, issue
from tests.support.turns import pausing


def test_metrics_and_logs_count_runs_and_hold_no_content(serve, sim, thread):
    server = serve(env={"TAILRACE_LOG_LEVEL": "debug"})
    run_id = server.post(script(Reply("PRIVATE"), text="PRIVATE")).headers["x-run-id"]
    server.post(script(Reply(fault=Fault(status=400)), text="PRIVATE"))
    with server.asking(pausing(thread)):
        report = server.http.get("/metrics").text
        sim.release(thread)

    families = text_string_to_metric_families(report)
    values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert values["tailrace_runs_total", "agent", "stream_agent", "completed"] == 1
    assert values["tailrace_run_errors_total", "agent", "provider_rejected_request"] == 1
    assert values["tailrace_first_token_seconds_count", "agent"] == 1
    assert values["tailrace_cost_dollars_total", "agent", "anthropic:claude-sonnet-5-6"] > 0
    assert values["tailrace_live_runs",] == 1
    line = wait_until(lambda: [line for line in server.log.splitlines() if run_id in line])[0]
    assert json.loads(line).items() >= {"run_id": run_id, "status": "completed"}.items()
    assert "PRIVATE" not in report + server.log


def test_metrics_are_for_admins(server):
    assert server.http.get("/metrics", headers=bearer(issue(server))).status_code == 200
    assert (
        server.http.get("/metrics", headers=bearer(issue(server, "owner", owner="o"))).status_code
        == 403
    )


def test_ready(server):
    assert server.http.get("/ready").json() == {"status": "ready"}


def test_an_unknown_price_is_not_zero(server):
    response = server.post("Hi", llm_provider="compatible", llm_model="claude-sonnet-5-6")

    assert server.run(response.headers["x-run-id"])["usage"]["cost"] is None


def test_langsmith_gets_traces_only_when_its_variables_say_so(serve):
    def traces():
        return [seen for seen in collector.paths if seen.startswith("/runs")]

    with Collector() as collector:
        env = {"LANGSMITH_ENDPOINT": collector.url, "LANGSMITH_API_KEY": "key"}
        quiet = serve(env=env, cold=True)
        quiet.ask("Hi")
        quiet.stop()
        assert collector.paths == []

        serve(env=env | {"LANGSMITH_TRACING": "true"}, cold=True).ask(
            "Hi", None, {"X-Claude-Key": "MARKER"}
        )
        wait_until(lambda: traces() and b"claude-sonnet" in collector.received)
        assert b"MARKER" not in collector.received
