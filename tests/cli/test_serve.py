import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tailrace.testing import Call, Fault, Reply, script
from tests.support.programs import require
from tests.support.server import text_of, wait_until

SAYS = """
from langgraph.graph import START, MessagesState, StateGraph
say = lambda _: {"messages": [("ai", %s)]}
graph = StateGraph(MessagesState).add_node("say", say).add_edge(START, "say")
"""


def test_the_demo_needs_no_keys_and_its_curl_line_works(serve, sim):
    server = serve("--demo", cold=True, env=dict.fromkeys(sim.environment()))
    require("curl")
    curl = wait_until(lambda: [line for line in server.log.splitlines() if "curl" in line])[0]

    lines = subprocess.check_output(["sh", "-c", curl], text=True).splitlines()

    assert "scripted" in text_of(json.loads(line) for line in lines if line)
    assert "its answers are scripted" in server.log
    assert "Model: anthropic:claude-sonnet" in server.log
    assert [path.name for path in server.data.iterdir()] == ["demo"]


def test_start_up_names_the_missing_keys_and_reads_dotenv(serve, sim):
    dotenv = "\ufeffTAILRACE_MODEL = groq:openai/gpt-oss-20b \r\nexport OTHER=1\r\n"
    server = serve(env=dict.fromkeys(sim.environment()), files={".env": dotenv})

    assert "Model: groq:openai/gpt-oss-20b" in server.log
    assert "Set GROQ_API_KEY" in server.log
    assert "no TAVILY_API_KEY" in server.log


@pytest.mark.parametrize(
    ("env", "args", "told"),
    [
        ({"TAILRACE_PORT": "eighty"}, [], "TAILRACE_PORT: Input should be a valid integer"),
        ({"TAILRACE_MODEL": "gpt-5.1"}, ["--port", "0"], "provider:name"),
        (
            {},
            ["--port", "0", "--database", "mysql://user:secret@host/db"],
            "must look like postgresql://",
        ),
        (
            {},
            ["--port", "0", "--database", "postgresql://user:secret@127.0.0.1:9/db"],
            "cannot be opened",
        ),
        ({}, ["--reload", "--workers", "2"], "Leave out --workers"),
    ],
)
def test_a_mistake_at_start_up_is_one_clear_line(serve, env, args, told):
    done = serve(env=env, start=False).command("serve", *args)

    assert done.returncode == 1
    assert told in done.stderr
    assert "Traceback" not in done.stderr
    assert "secret" not in done.stderr


def test_a_port_in_use_is_named(server):
    assert "Choose another --port" in server.command("serve", "--port", str(server.port)).stderr


def test_help_does_not_load_the_server():
    code = "import sys, tailrace.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"langchain_core", "pydantic", "sqlalchemy", "aiohttp"} & set(loaded)


def test_workers_share_a_port_and_are_replaced(serve, thread):
    server = serve("--workers", "2", cold=True)

    def workers():
        children = psutil.Process(server.process.pid).children()
        # The other child is multiprocessing's resource tracker, which is small.
        return [child for child in children if child.memory_info().rss > 50 * 2**20]

    for number in range(6):
        server.ask(f"Turn {number}", thread, {"Connection": "close"})
    first = workers()
    os.kill(first[0].pid, signal.SIGKILL)
    wait_until(lambda: len({*workers()} - {first[0]}) == 2)

    assert len(server.history(thread)) == 12
    assert 'status="completed"} 6.0' in server.http.get("/metrics").text
    assert server.stop() == 0
    assert not any(worker.is_running() for worker in first)


def test_reload_follows_the_code_through_a_broken_save(serve):
    server = serve(
        "--reload", "--graph", "agent=app.py:graph", files={"app.py": SAYS % '"One."'}, cold=True
    )
    assert text_of(server.ask("Hi")) == "One."

    (server.folder / "app.py").write_text(SAYS % "oops oops")
    wait_until(lambda: "SyntaxError" in server.log, timeout=60)
    (server.folder / "app.py").write_text(SAYS % '"Two."')

    assert text_of(server.ask("Hi")) == "Two."
    assert server.stop() == 0


def test_chat_shows_the_answer_and_its_tools(server, thread):
    message = script(Reply(calls=[Call("TavilySearch", query="tides")]), Reply("The **Moon**."))
    done = server.command("chat", "--url", server.url, "--thread", thread, message)

    assert (done.returncode, done.stdout.strip()) == (0, "The **Moon**.")
    assert "tides" in done.stderr
    assert len(server.history(thread)) == 2

    failed = server.command("chat", "--url", server.url, script(Reply(fault=Fault(status=400))))
    assert failed.returncode == 1
    assert "rejected the request" in failed.stderr
