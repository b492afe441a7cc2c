import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tailrace.testing import Call, Reply, script
from tests.support.agents import Driver, calling
from tests.support.server import new_id, wait_until

PROGRAM = Path(__file__).parents[1] / "support" / "mcp_server.py"
CONFIG = """
[agents.agent]
tools = ["remote"]
environment = { TOKEN = "${TOKEN}" }

[agents.local]
tools = ["local"]
environment = { TOKEN = "${TOKEN}" }

[agents.mixed]
tools = ["missing", "hanging", "exiting", "locked", "picked"]

[agents.personal]
tools = ["remote"]

[agents.newest]
tools = ["newest"]

[agents.misspelt]
tools = ["misspelt"]

[agents.late]
tools = ["late"]

[tools.remote]
type = "mcp"
url = "${MCP}/mcp?key={{TOKEN}}"
headers = { X-Token = "{{TOKEN}}" }

[tools.local]
type = "mcp"
command = ["${PYTHON}", "${PROGRAM}"]
env = { TOKEN = "{{TOKEN}}" }
connect_seconds = 60

[tools.picked]
type = "mcp"
url = "${MCP}/mcp"
only = ["count", "stall", "picture"]
approval = ["picture"]
prefix = "docs_"
timeout_seconds = 2

[tools.misspelt]
type = "mcp"
url = "${MCP}/mcp"
prefix = "docs_"
approval = ["docs_count"]

[tools.newest]
type = "mcp"
url = "${MCP}/mcp?newest"

[tools.locked]
type = "mcp"
url = "${MCP}/mcp?locked"

[tools.late]
type = "mcp"
url = "${LATE}/mcp"

[tools.missing]
type = "mcp"
command = ["./no-such-program"]

[tools.hanging]
type = "mcp"
command = ["${PYTHON}", "-c", "import time; time.sleep(600)"]
connect_seconds = 1

[tools.exiting]
type = "mcp"
command = ["${PYTHON}", "-c", "import os; exit('bad key ' + os.environ['KEY'])"]
env = { KEY = "${TOKEN}" }
"""


class Remote:
    def __init__(self, port=0):
        self.port = port

    def __enter__(self):
        command = [sys.executable, PROGRAM, str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.port = int(self.process.stdout.readline())
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()


@pytest.fixture(scope="module")
def remote():
    with Remote() as remote:
        yield remote


@pytest.fixture(scope="module")
def reserved():
    """A port that refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder


@pytest.fixture(scope="module")
def server(serve_for_module, remote, reserved):
    env = {
        "MCP": f"http://127.0.0.1:{remote.port}",
        "LATE": f"http://127.0.0.1:{reserved.getsockname()[1]}",
        "PYTHON": sys.executable,
        "PROGRAM": PROGRAM,
        "TOKEN": "stored-token",
        "TAILRACE_LOG_LEVEL": "debug",
    }
    return serve_for_module(env=env, files={"tailrace.toml": CONFIG})


def test_start_up_names_the_broken_servers_and_the_healthy_one_works(server, sim):
    assert "tools.missing is not available. `./no-such-program` cannot be started" in server.log
    assert "tools.hanging is not available. The MCP server did not answer within 1 s" in server.log
    assert "tools.locked is not available. The MCP server answered 401" in server.log
    assert "Its last words: bad key [redacted]" in server.log
    mixed = Driver(server, sim, "mixed")
    prompt = mixed.offered()
    assert prompt.tools == ["docs_count", "docs_picture", "docs_stall"]
    assert "The tools of hanging cannot be reached" in prompt.system
    assert mixed.results(Call("docs_count")) == ["1"]


def test_a_wrong_name_in_approval_leaves_no_tool_unguarded(server, sim):
    assert Driver(server, sim, "misspelt").offered().tools == []
    assert "`approval` names docs_count, which the server does not have" in server.log


def test_check_names_each_broken_server(server):
    checked = server.command("check")
    lines = {" ".join(line.split()[:2]) for line in checked.stdout.splitlines()}
    broken = {f"failed tools.{name}" for name in ("missing", "hanging", "exiting", "locked")}
    assert lines >= broken | {"ok tools.picked", "ok tools.local", "warning tools.remote"}
    assert checked.returncode == 1
    assert "stored-token" not in checked.stdout + checked.stderr


@pytest.mark.parametrize("agent", ["agent", "local"])
def test_state_lasts_for_one_run(server, sim, agent):
    driver, count = Driver(server, sim, agent), Call("count")
    assert sorted(driver.results([count, count], count)) == ["1", "2", "3"]
    assert driver.results(count) == ["1"]


@pytest.mark.parametrize("agent", ["agent", "local"])
def test_overrides_reach_only_their_own_run_and_are_never_kept(server, sim, agent):
    driver, tokens = Driver(server, sim, agent), [new_id(), new_id(), None]

    def ask(token):
        overrides = {"TOKEN": token} if token else {}
        return driver.results(Call("whoami"), Call("leak"), environment_overrides=overrides)

    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(ask, tokens))
    for token, (reversed_token, error) in zip(tokens, answers, strict=True):
        assert reversed_token[::-1] == (token or "stored-token")
        assert "[redacted] is not allowed" in error
        assert server.files_containing(reversed_token[::-1]) == []


def test_a_server_that_needs_the_callers_token_is_listed_for_that_caller_only(server, sim):
    driver = Driver(server, sim, "personal")
    assert "whoami" in driver.offered(environment_overrides={"TOKEN": "mine"}).tools
    assert driver.offered().tools == []
    assert driver.offered(environment_overrides={"TOKEN": "a\r\nX-Other: b"}).tools == []


def test_an_override_is_not_cut_short_at_a_nul(server, sim):
    assert Driver(server, sim, "local").offered(environment_overrides={"TOKEN": "a\0b"}).tools == []


def test_a_process_that_dies_is_started_again_and_ends_with_its_run(server, sim):
    calls = Call("process_id"), Call("crash"), Call("process_id"), Call("variables")
    first, crashed, second, variables = Driver(server, sim, "local").results(*calls)
    assert "may or may not have taken effect" in crashed
    assert first != second
    assert "TOKEN" in variables.split()
    assert "ANTHROPIC_API_KEY" not in variables
    wait_until(lambda: not psutil.pid_exists(int(second)))


def test_a_tool_works_again_after_its_server_restarts_in_the_middle_of_a_run(server, sim, remote):
    driver, gate, count = Driver(server, sim), new_id(), Call("count")
    steps = Reply(calls=[count]), Reply(calls=[count], gate=gate), Reply("Done.")
    message = script(*steps, text=new_id())
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(driver.ask, message)
        wait_until(lambda: len(driver.prompts(message)) == 2)
        remote.__exit__()
        assert "cannot be reached" in driver.results(count)[0]
        remote.__enter__()
        sim.release(gate)
        assert answer.result().status == "completed"
    assert driver.told(message) == ["1", "1"]


def test_a_server_that_was_down_at_start_up_is_found_later(server, sim, reserved):
    driver, port = Driver(server, sim, "late"), reserved.getsockname()[1]
    assert driver.offered().tools == []
    reserved.close()
    with Remote(port):
        wait_until(lambda: driver.offered().tools)
        assert driver.results(Call("count")) == ["1"]


def test_a_server_without_the_handshake(server, sim):
    calls = Call("process_id"), Call("process_id")
    first, second = Driver(server, sim, "newest").results(*calls)
    assert int(first) == int(second)


def test_a_call_that_stalls_times_out(server, sim):
    stalled, after = Driver(server, sim, "mixed").results(Call("docs_stall"), Call("docs_count"))
    assert "did not answer within 2 s" in stalled
    assert after == "1"


def test_only_the_named_tools_need_approval(server, sim):
    driver = Driver(server, sim, "mixed")
    answer = driver.ask(message := calling(Call("docs_count"), Call("docs_picture")))
    assert [call["tool"] for call in driver.pending(answer.run_id)] == ["docs_picture"]
    assert driver.decided(answer.run_id, approve=True)["status"] == "completed"
    assert "image/png" in driver.told(message)[1]


def test_the_model_gets_a_servers_instructions_and_structured_results(server, sim):
    driver = Driver(server, sim)

    assert "using its tools:\nCount before you look." in driver.offered().system
    assert driver.results(Call("stock")) == ['Found one.\n{"sku":"A7","left":3}']


def test_shutting_down_leaves_no_process_and_no_traceback(server):
    children = psutil.Process(server.process.pid).children()
    assert server.stop() == 0
    assert not any(child.is_running() for child in children)
    assert "Traceback" not in server.log
