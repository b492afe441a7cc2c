"""OpenAI's Python SDK, against a running server."""

import asyncio
import json

import openai
import pytest

from tailrace.testing import Fault, Reply
from tests.support.frontends import (
    LOCATE,
    PIXEL,
    asking,
    locating,
    pausing,
    prompts,
    refunding,
    searching,
    shown_to_model,
    snippet,
)
from tests.support.server import new_id, wait_until
from tests.support.tokens import issue

IMAGE = {"type": "image_url", "image_url": {"url": PIXEL}}


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        yield client


def user(content):
    return {"role": "user", "content": content}


def create(client, *messages, model="agent", **options):
    messages = [user(each) if isinstance(each, str) else each for each in messages]
    return client.chat.completions.create(model=model, messages=messages, **options)


def streamed(client, *messages, **options):
    messages = [user(each) if isinstance(each, str) else each for each in messages]
    options["stream_options"] = {"include_usage": True}
    with client.chat.completions.stream(model="agent", messages=messages, **options) as stream:
        return stream.get_final_completion()


either_way = pytest.mark.parametrize("complete", [create, streamed])


def test_each_agent_is_a_model(client, server):
    limited = client.with_options(api_key=issue(server, "shared", agent="clerk"))

    assert [model.id for model in client.models.list()] == ["agent", "clerk", "notes"]
    assert [model.id for model in limited.models.list()] == ["clerk"]
    assert client.models.retrieve("notes").id == "notes"
    with pytest.raises(openai.PermissionDeniedError):
        create(limited, "Hello")
    with pytest.raises(openai.NotFoundError, match="Name an agent: agent, clerk, notes") as error:
        create(client, "Hello", model="gpt-5")
    assert error.value.code == "model_not_found"


@either_way
def test_the_agents_own_tools_are_progress_and_not_work_for_the_client(client, server, complete):
    completion = complete(client, searching(), temperature=0.2, max_tokens=5)

    [choice] = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("Looking.\n\nThe Moon.", "stop")
    assert not choice.message.tool_calls
    assert choice.message.reasoning_content == (
        'I should search.\n\nCalling TavilySearch {"query":"tides"}\n\n'
    )
    run = server.run(completion.id.removeprefix("chatcmpl-"))
    assert completion.usage.completion_tokens == run["usage"]["output_tokens"] > 0
    assert server.http.get(f"/api/sessions/{run['thread_id']}").status_code == 404


def test_without_a_thread_the_request_is_the_whole_conversation(client, sim):
    message, data = asking("Ada."), PIXEL.partition(",")[2]

    create(
        client,
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": "Who are you?"},
        user([{"type": "text", "text": "Ada"}, IMAGE]),
        {"role": "assistant", "content": [{"type": "text", "text": "Hello."}]},
        message,
    )

    assert shown_to_model(sim, message) == ["Who are you?", "Ada", "Hello.", message]
    assert "Be brief." in prompts(sim, message)[0].system
    assert data in json.dumps(prompts(sim, message)[0].body)


def test_a_graph_gets_the_system_message(client):
    completion = create(client, {"role": "system", "content": "Hm."}, "Hello", model="notes")

    assert completion.choices[0].message.content == "system human"


@either_way
@pytest.mark.parametrize("stored", [False, True])
def test_function_calling(client, sim, thread, complete, stored):
    message = locating()
    options = {
        "tools": [{"type": "function", "function": LOCATE}],
        "extra_headers": {"X-Thread-Id": thread} if stored else {},
    }

    [asked] = complete(client, message, **options).choices
    [call] = asked.message.tool_calls
    result = {"role": "tool", "tool_call_id": call.id, "content": "Oslo"}
    [answered] = complete(client, message, asked.message.to_dict(), result, **options).choices

    assert (asked.finish_reason, call.function.name) == ("tool_calls", "locate")
    assert answered.message.content == "You are in Oslo."
    assert shown_to_model(sim, message) == [message, "", "Oslo"]


@either_way
def test_a_failure_raises_and_is_not_retried(client, sim, complete):
    message = asking(Reply("Half an answer.", fault=Fault(kind="cut", after=1)))

    with pytest.raises(openai.APIError, match="Anthropic"):
        complete(client, message)

    assert len(prompts(sim, message)) == 1


@either_way
def test_an_answer_that_ran_out_of_tokens_says_so(client, complete):
    try:
        completion = complete(client, asking(Reply("Too lo", stop="max_tokens")))
    except openai.LengthFinishReasonError as error:
        completion = error.completion

    assert completion.choices[0].finish_reason == "length"


def test_closing_a_stream_stops_its_run(client, server):
    with create(client, asking(pausing(new_id())), stream=True) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)

    assert server.ended(stream.response.headers["X-Run-Id"])["status"] == "stopped"


async def test_giving_up_on_a_whole_answer_stops_its_run(server, thread):
    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        call = create(client, asking(pausing(new_id())), extra_headers={"X-Thread-Id": thread})
        waiting = asyncio.create_task(call)
        [run] = await asyncio.to_thread(wait_until, lambda: server.runs(thread_id=thread))
        assert waiting.cancel()

    assert server.ended(run["id"])["status"] == "stopped"


@either_way
def test_an_approval_is_an_error_that_says_what_to_do(client, shop, thread, complete):
    message = refunding(order := new_id())

    with pytest.raises(openai.APIError, match="X-Thread-Id"):
        complete(client, message)
    with pytest.raises(openai.APIError, match=r"/api/runs/\S+/approve"):
        complete(client, message, extra_headers={"X-Thread-Id": thread})

    assert shop.seen(order) == []


def test_open_webuis_chats_are_kept_and_its_tasks_are_not(client, server, thread):
    headers, edited = {"X-OpenWebUI-Chat-Id": thread}, asking("Edited.")

    for message in asking("First."), edited, "### Task:\nMake a title.":
        create(client, message, extra_headers=headers)

    assert server.history(thread) == [("user", edited), ("assistant", "Edited.")]


@pytest.mark.parametrize(
    ("messages", "options", "named"),
    [
        ([], {}, "no message from the user"),
        ([" "], {}, "empty"),
        ([user([IMAGE] * 20)] * 6, {}, "100 files"),
        (["Hi"], {"n": 2}, "`n`"),
        (["Hi"], {"response_format": {"type": "json_object"}}, "`response_format`"),
        ([{"role": "robot"}], {}, "messages.0.role"),
        ([user([{"type": "poem"}])], {}, "content part"),
        (["Hi"], {"tools": [{"type": "function", "function": {"name": "a b"}}]}, "'a b'"),
    ],
)
def test_a_mistake_is_named(client, messages, options, named):
    with pytest.raises(openai.APIStatusError) as error:
        create(client, *messages, **options)

    assert error.value.type == "invalid_request_error"
    assert named in error.value.body["message"]


def test_the_example_in_the_docs(server, capsys):
    exec(snippet("openai.md", "python", server), {})

    assert "scripted" in capsys.readouterr().out
