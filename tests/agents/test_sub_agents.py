from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.testing import Call, Fault, Reply, script
from tests.support.agents import Driver, calling
from tests.support.server import new_id, wait_until
from tests.support.turns import cancel

CONFIG = """
[agents.agent]
instructions = "You lead."
sub_agents = ["helper", "specialist", "own", "asking", "broken", "counter"]

[agents.helper]
instructions = "You help."
sub_agents = ["helper"]

[agents.specialist]
model = "groq:default"

[agents.own]
graph = "own.py:make_echo"

[agents.asking]
graph = "own.py:asking"

[agents.broken]
graph = "own.py:broken"

[agents.counter]
graph = "own.py:counter"
"""
OWN = """
from typing import TypedDict
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import get_runtime
from langgraph.types import interrupt

class Count(TypedDict):
    n: int

def saying(words):
    node = lambda state: {"messages": [("ai", words(state["messages"][-1].text))]}
    return StateGraph(MessagesState).add_node("say", node).add_edge(START, "say")

def make_echo(config):
    return saying(lambda task: f"{task}, in the context {get_runtime().context}")

asking = saying(lambda task: f"{interrupt('Who?')} and {interrupt('Who else?')}")
broken = saying(lambda task: 1 / 0)
counter = StateGraph(Count).add_node("a", lambda _: {}).add_edge(START, "a")
"""


@pytest.fixture(scope="module")
def driver(serve_for_module, sim):
    return Driver(serve_for_module(files={"tailrace.toml": CONFIG, "own.py": OWN}), sim)


def test_they_run_in_parallel_and_their_text_stays_out_of_the_answer(driver, sim, thread):
    gate = new_id()
    tasks = [script(Reply(text, gate=gate), text=new_id()) for text in ("Red fish.", "Blue fish.")]
    message = calling([Call("helper", task=task) for task in tasks], answer="Two fish.")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(driver.ask, message, conversation_id=thread)
        wait_until(lambda: all(map(driver.prompts, tasks)))
        sim.release(gate)
    answer, said = asking.result(), {}
    for chunk in (event for event in answer.events if event["type"] == "sub_agent_chunk"):
        source = chunk["metadata"]["sub_agent_name"], chunk["metadata"]["tool_call_id"]
        said[source] = said.get(source, "") + chunk["content_text"]
    first, second = driver.prompts(message)[-1].turns[1].calls
    assert said == {("helper", first.id): "Red fish.", ("helper", second.id): "Blue fish."}
    assert answer.text() == "Two fish."
    assert driver.told(message) == ["Red fish.", "Blue fish."]
    assert driver.server.history(thread)[-1] == ("assistant", "Two fish.")


def test_one_sees_only_its_own_instructions_and_its_task(driver, thread):
    for _ in range(2):
        driver.results(Call("helper", task=(task := calling())), conversation_id=thread)
        (prompt,) = driver.prompts(task)
        assert prompt.system.startswith("You help.")
        assert (prompt.tools, len(prompt.turns)) == (["helper"], 1)


def test_one_without_a_model_uses_its_callers(driver):
    plain, special = calling(), calling()
    calls = [Call("helper", task=plain), Call("specialist", task=special)]
    driver.results(calls, model_name="openai:gpt-6-luna")
    assert driver.prompts(plain)[0].body["model"] == "gpt-6-luna"
    assert driver.prompts(special)[0].service == "groq"


def test_stopping_the_run_stops_them(driver, thread):
    task = script(Reply(tokens=9, gate=new_id(), pause_at=2), text=new_id())
    with driver.asking(calling(Call("helper", task=task)), conversation_id=thread) as response:
        (prompt,) = wait_until(lambda: driver.prompts(task))
        assert cancel(driver.server, response.headers["X-Run-Id"])["status"] == "stopped"
    wait_until(lambda: prompt.disconnected)
    assert driver.ask(calling(), conversation_id=thread).text() == "Done."


def test_depth_is_bounded(driver):
    tasks = [calling()]
    for _ in range(4):
        tasks.insert(0, calling(Call("helper", task=tasks[0])))
    assert driver.ask(tasks[0]).status == "completed"
    assert [driver.prompts(task)[0].tools for task in tasks[1:4]] == [["helper"], ["helper"], []]
    assert driver.prompts(tasks[4]) == []


def test_a_failure_is_a_result_for_the_caller(driver):
    refused = script(Reply(fault=Fault(status=400)), text=new_id())
    calls = [Call("helper", task=refused), Call("helper"), Call("broken", task="Go")]
    told = driver.results([*calls, Call("counter", task="Go")])
    assert told[0].startswith("The sub-agent helper failed.")
    assert "`task` is required" in told[1]
    assert "ZeroDivisionError" in told[2]
    assert "its state has no `messages`" in told[3]
    assert "ZeroDivisionError: division by zero" in driver.server.log


def test_a_users_graph_does_not_get_its_callers_context(driver):
    answer = driver.ask(message := calling(Call("own", task="Echo")))
    assert driver.told(message) == ["Echo, in the context None"]
    assert answer.text() == "Done."


def test_a_users_graph_may_interrupt(driver):
    run = driver.server.ended(driver.ask(message := calling(Call("asking", task="Go"))).run_id)
    for question, name in ("Who?", "Ada"), ("Who else?", "Bo"):
        (asked,) = run["interrupts"]
        assert asked["value"] == question
        run = driver.decided(run["id"], decisions={asked["id"]: name})
    assert driver.told(message) == ["Ada and Bo"]


def with_client_tools(driver, message, *names):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    body = {"model": "agent", "messages": [{"role": "user", "content": message}], "tools": tools}
    return driver.server.http.post("/v1/chat/completions", json=body)


def test_a_clients_tool_is_for_the_main_agent_only_and_shadows_nothing(driver):
    task = calling(answer="Helped.")
    message = calling(Call("helper", task=task), Call("locate", precise=True))
    reply = with_client_tools(driver, message, "helper", "locate").raise_for_status().json()
    (call,) = reply["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "locate"
    assert driver.told(message) == ["Helped."]
    assert driver.prompts(message)[0].tools.count("helper") == 1
    assert driver.prompts(task)[0].tools == ["helper"]


def test_a_clients_tool_with_a_bad_name_is_refused(driver):
    refused = with_client_tools(driver, "Hello", "two words")
    assert refused.status_code == 400
    assert "two words" in refused.text
