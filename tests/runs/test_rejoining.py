import socket

import psutil

from tailrace.testing import Reply, script
from tests.support.server import events_of, new_id, text_of, wait_until
from tests.support.turns import rejoin, search, take


def test_a_stream_can_be_rejoined_at_any_count(serve_on_database, sim, thread):
    server = serve_on_database()
    replies = (
        Reply("Looking.", calls=[search("a"), search("b")]),
        Reply(tokens=12, pause_at=5, gate=thread),
    )
    with server.asking(script(*replies)) as response:
        run_id = response.headers["x-run-id"]
        whole = take(events := events_of(response), 10)
        requests = [
            server.http.build_request("GET", f"/api/runs/{run_id}/stream?after={count}")
            for count in range(19)
        ]
        live = [server.http.send(request, stream=True) for request in requests]
        sim.release(thread)
        whole += events

    remainders = [whole[count:] for count in range(19)]
    assert len(whole) == 17
    assert [list(events_of(reader)) for reader in live] == remainders
    assert [rejoin(server, run_id, count) for count in range(19)] == remainders
    server.restart()
    assert [rejoin(server, run_id, count) for count in range(19)] == remainders


def test_a_long_log_keeps_its_event_boundaries(server):
    response = server.post(script(Reply(tokens=2500)))
    whole = list(events_of(response))

    for count in 0, 997, 998, 999, 1998, 2499:
        assert rejoin(server, response.headers["x-run-id"], count) == whole[count:]


def test_an_expired_log_is_gone_but_its_conversation_is_not(serve_on_database, thread):
    server = serve_on_database({"TAILRACE_LOG_RETENTION_DAYS": 0.5 / 86_400})
    path = f"/api/runs/{server.post('Hi', thread).headers['x-run-id']}"

    wait_until(lambda: server.http.get(f"{path}/stream").status_code == 410)

    assert "expired" in server.http.get(f"{path}/stream").json()["detail"]
    assert server.http.get(path).json()["status"] == "completed"
    assert len(server.history(thread)) == 2


def test_stalled_readers_hold_up_nothing_and_keep_nothing(serve, sim, thread):
    server = serve(env={"TAILRACE_TOKEN": (token := new_id())})  # HTTP/1.0 is never local
    memory, stalled = psutil.Process(server.process.pid).memory_info, []

    def stream_20_mb(gate):
        reply = Reply(tokens=10_000, token_size=2000, pause_at=1, gate=gate)
        with server.asking(script(reply)) as response:
            stalled.append(socket.create_connection(("127.0.0.1", server.port)))
            path = f"/api/runs/{response.headers['x-run-id']}/stream"
            stalled[-1].sendall(
                f"GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n".encode()
            )
            stalled[-1].recv(1, socket.MSG_PEEK)
            sim.release(gate)
            assert text_of(events_of(response)) == reply.answer
        return memory().rss

    sizes = [stream_20_mb(f"{thread}{number}") for number in range(6)]

    # Each log that was kept would add 40 MB. The allocator moves in steps of about that too.
    assert min(sizes[-2:]) - max(sizes[:2]) < 100 * 2**20
    with stalled[0].makefile("rb") as late:
        assert late.read().count(b'"chatbot"') == 10_000
    for each in stalled:
        each.close()


def test_runs_are_listed_newest_first_and_filtered(server, thread):
    first = server.post("One", thread).headers["x-run-id"]
    second = server.post("Two", thread, {"X-Claude-Key": "bad"}).headers["x-run-id"]

    def ids(**filters):
        return [run["id"] for run in server.runs(thread_id=thread, **filters)]

    assert ids() == [second, first]
    assert ids(status="failed") == ids(limit=1) == [second]
    assert ids(offset=1) == ids(before=server.run(second)["created_at"]) == [first]
    assert ids(agent="other") == []
    assert server.run(first)["usage"]["cost"] > 0
    assert server.http.post(f"/api/runs/{first}/cancel").json()["status"] == "completed"
    for path in "nothing", "nothing/stream", "%00":
        assert server.http.get(f"/api/runs/{path}").status_code == 404
