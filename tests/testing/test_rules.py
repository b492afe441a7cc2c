"""What the simulated providers refuse, as their own SDKs see it."""

import anthropic
import groq
import openai
import pytest

from tailrace.testing import Call, Fault, Reply, script

MARK = {"cache_control": {"type": "ephemeral"}}
PDF = {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TOOL = {"type": "function", "function": {"name": "search"}}


def user(*blocks):
    return {"role": "user", "content": list(blocks) or "Hi"}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks) or "Hello"}


def text(words):
    return {"type": "text", "text": words}


def use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "search", "input": {}}


def result(call_id):
    return {"type": "tool_result", "tool_use_id": call_id, "content": "Found"}


def chat_call(call_id):
    call = {"id": call_id, "type": "function", "function": {"name": "search", "arguments": "{}"}}
    return {"role": "assistant", "tool_calls": [call]}


@pytest.fixture
def claude(sim):
    with anthropic.Anthropic(base_url=sim.url, api_key="key", max_retries=0) as client:

        def create(beta="", **body):
            return client.messages.create(
                model="claude-sonnet-5-6",
                max_tokens=99,
                messages=[user()],
                extra_body=body,
                extra_headers={"anthropic-beta": beta} if beta else None,
            )

        yield create


@pytest.fixture
def gpt(sim):
    with openai.OpenAI(base_url=f"{sim.url}/v1", api_key="key", max_retries=0) as client:
        yield client


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"model": "claude-3-opus"}, "404"),
        ({"temperature": 0.2}, "temperature"),
        ({"max_tokens": 10**6}, "max_tokens"),
        ({"thinking": {"type": "disabled"}}, "not supported"),
        ({"model": "claude-haiku-4-5", "output_config": {"effort": "low"}}, "effort"),
        ({"model": "claude-opus-4-6", "output_config": {"effort": "xhigh"}}, "xhigh"),
        ({"messages": "Hi"}, "wrong type"),
        ({"messages": [user(text(""))]}, "non-empty"),
        ({"messages": [user(text(" \n"))]}, "non-whitespace"),
        ({"messages": [user(), assistant()]}, "prefill"),
        ({"messages": [user(PICTURE)]}, "image_url"),
        ({"messages": [user(*[text("Hi") | MARK] * 5)]}, "maximum of 4"),
        ({"messages": [user(), assistant({"type": "reasoning"}), user()]}, "reasoning"),
        ({"messages": [user(), assistant(use("a.b")), user(result("a.b"))]}, "pattern"),
        ({"messages": [user(), assistant(use("a")), user(text("Hi"), result("a"))]}, "immediately"),
        ({"messages": [user(), *[assistant(use("a")), user(result("a"))] * 2]}, "unique"),
    ],
)
def test_anthropic_refuses(claude, body, complaint):
    with pytest.raises(anthropic.APIStatusError, match=complaint):
        claude(**body)


def test_thinking_is_signed_and_bound_to_its_prefix(claude):
    question = user(text(script(Reply("Yes", reasoning="Let me think."))))
    thought, said = (block.to_dict() for block in claude(messages=[question]).content)
    history = [question, assistant(thought, said), user()]
    claude(messages=history, **MARK)
    claude(messages=history, system="Changed", model="claude-opus-5-6")
    with pytest.raises(anthropic.BadRequestError, match="Invalid `signature`"):
        claude(messages=[question, assistant(thought | {"thinking": "Edited"}, said), user()])
    with pytest.raises(anthropic.BadRequestError, match="different conversation"):
        claude(messages=history, system="Changed")

    drop = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    with pytest.raises(anthropic.BadRequestError, match="block_binding"):
        claude(messages=history, system="Changed", thinking=drop)
    claude("thinking-binding-controls-2026-08-01", messages=history, system="New", thinking=drop)


def test_a_marked_prefix_is_cached(claude):
    long = "Be thorough. " * 400
    assert claude(system=long).usage.cache_creation_input_tokens == 0
    first = claude(system=long, **MARK).usage
    second = claude(system=long, messages=[user(), assistant(), user()], **MARK).usage
    assert first.cache_read_input_tokens == 0
    assert first.cache_creation_input_tokens > 1000
    assert second.cache_read_input_tokens > 1000 > second.cache_creation_input_tokens


def test_the_last_script_of_merged_messages_counts(claude):
    first, second = (user(text(script(Reply(word)))) for word in ("One", "Two"))
    assert claude(messages=[first, second, user()]).content[0].text == "Two"


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"model": "gpt-5-mini"}, "400.*does not exist"),
        ({"temperature": 0.2}, "temperature"),
        ({"reasoning": {"effort": "none"}}, "Supported values"),
        ({"model": "gpt-4.1", "reasoning": {"effort": "low"}}, "reasoning.effort"),
        ({"model": "gpt-4.1", "text": {"verbosity": "low"}}, "Supported values"),
        ({"input": [user(), assistant({"type": "thinking"}), user()]}, "thinking"),
        ({"input": [{"type": "reasoning", "id": "rs_1", "summary": []}, user()]}, "following"),
        ({"input": [{"type": "function_call_output", "call_id": "a" * 65, "output": ""}]}, "64"),
    ],
)
def test_responses_refuses(gpt, body, complaint):
    with pytest.raises(openai.BadRequestError, match=complaint):
        gpt.responses.create(model="gpt-6.2-sol", input="Hi", extra_body=body)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"model": "gpt-4.1-nano"}, "404"),
        ({"model": "gpt-5.5", "tools": [TOOL]}, "use /v1/responses"),
        ({"messages": [user(), assistant({"type": "redacted_thinking"}), user()]}, "redacted"),
        ({"messages": [user(), chat_call("a" * 41)]}, "maximum length 40"),
        ({"model": "local", "messages": [user({"type": "file", "file": PDF})]}, "'file'"),
    ],
)
def test_chat_completions_refuses(gpt, body, complaint):
    with pytest.raises(openai.APIStatusError, match=complaint):
        gpt.chat.completions.create(model="gpt-5.1", messages=[user()], extra_body=body)


def test_groq_takes_images_only_on_some_models(sim):
    with groq.Groq(base_url=sim.url, api_key="key") as client:
        create = client.chat.completions.create
        create(model="qwen/qwen3.8-27b", messages=[user(PICTURE)])
        with pytest.raises(groq.BadRequestError, match="image_url"):
            create(model="openai/gpt-oss-20b", messages=[user(PICTURE)])
        with pytest.raises(groq.NotFoundError):
            create(model="mixtral", messages=[user()])


def test_the_responses_stream_satisfies_the_sdks_accumulator(gpt):
    question = script(Reply("A b", reasoning="C d", calls=[Call("search", name="x" * 40)]))
    tools = [{"type": "function", "name": "search", "parameters": {}}]
    with gpt.responses.stream(model="gpt-6-luna", input=question, tools=tools) as stream:
        numbers = [event.sequence_number for event in stream]
        kinds = [item.type for item in stream.get_final_response().output]
    assert numbers == list(range(len(numbers)))
    assert kinds == ["reasoning", "message", "function_call"]


def test_the_sdk_retries_past_a_passing_fault(sim, gpt):
    question = script(Reply("Yes", fault=Fault(status=429, retry_after=0.001, times=2)))
    response = gpt.with_options(max_retries=2).responses.create(model="gpt-5.1", input=question)
    assert response.output_text == "Yes"
    assert [seen.status for seen in sim.requests] == [429, 429, 200]
