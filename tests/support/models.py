"""LangChain's own chat models, made as users make them, and a way to call one as a run does."""

import asyncio
from dataclasses import dataclass
from importlib.util import find_spec

import pytest
from langchain.chat_models import init_chat_model
from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import BaseCallbackHandler
from langchain_groq import ChatGroq
from langchain_openai import AzureChatOpenAI, ChatOpenAI

from tailrace.events import ModelCalled
from tailrace.models import lane
from tailrace.models.openai import CompatibleModel
from tailrace.runs.log import Log
from tailrace.runs.recording.recorder import Recorder

httpx = CompatibleModel.http_library()


def chat_openai(url, **options):
    return ChatOpenAI(model="gpt-5.1", api_key="k", base_url=f"{url}/v1", **options)


MODELS = {
    "anthropic": lambda url, **options: ChatAnthropic(
        model="claude-sonnet-4-5", api_key="k", base_url=url, **options
    ),
    "openai_chat": lambda url, **options: chat_openai(url, stream_usage=True, **options),
    "openai_responses": lambda url, **options: chat_openai(url, use_responses_api=True, **options),
    "azure": lambda url, **options: AzureChatOpenAI(
        model="gpt-5.1", api_key="k", azure_endpoint=url, api_version="2025-04-01", **options
    ),
    "groq": lambda url, **options: ChatGroq(
        model="openai/gpt-oss-120b", api_key="k", base_url=url, **options
    ),
    "compatible": lambda url, **options: CompatibleModel.build(
        "local", "k", f"{url}/v1", **options
    ),
}


def with_extras(*values):
    """Test parameters that need the providers' extras, which the lowest versions exclude."""
    mark = pytest.mark.skipif(not find_spec("langchain_xai"), reason="needs the providers' extras")
    return [pytest.param(value, marks=mark) for value in values]


def of_an_extra(name):
    return lambda url, **options: init_chat_model(
        name, api_key="k", base_url=f"{url}/v1", **options
    )


MODELS_OF_EXTRAS = {
    name: of_an_extra(f"{name}:local") for name in ("deepseek", "mistralai", "openrouter", "xai")
}


class WantsEveryToken(BaseCallbackHandler):
    """Its presence turns the lane off."""

    run_inline = True

    def __init__(self):
        self.tokens = []

    def on_llm_new_token(self, token, *, chunk, **_):
        self.tokens.append(chunk.text)


class _CountingRecorder(Recorder):
    def __init__(self, log):
        super().__init__(log)
        self.chunks, self.marks = [], []

    def on_chat_model_start(self, *args, **kwargs):
        super().on_chat_model_start(*args, **kwargs)
        self.marks.append(lane.calls.current_call.get())

    def on_llm_new_token(self, *args, chunk, **kwargs):
        self.chunks.append(chunk.message)
        super().on_llm_new_token(*args, chunk=chunk, **kwargs)


@dataclass
class Called:
    result: object  # or what was raised
    events: list
    chunks: list  # that came through LangChain
    pooled: bool

    @property
    def lanes(self):
        return [event.lane for event in self.events if type(event) is ModelCalled]

    def text(self, kind):
        return "".join(event.text for event in self.events if type(event) is kind)


async def call_in_a_run(runnable, prompt, *handlers, sync=False):
    lane.install()
    recorder = _CountingRecorder(log := Log())
    config = {"callbacks": [recorder, *handlers]}
    try:
        if sync:
            result = await asyncio.to_thread(runnable.invoke, prompt, config)
        else:
            result = await runnable.ainvoke(prompt, config)
    except Exception as error:
        result = error
    recorder.close()
    return Called(result, log.events, recorder.chunks, any(m and m.pooled for m in recorder.marks))
