"""A graph under Langfuse and OpenTelemetry, set up as their guides say. Spans go to a file."""

import os
from pathlib import Path

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langfuse import Langfuse
from langfuse.langchain import CallbackHandler
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry import trace
from opentelemetry.instrumentation import httpx
from opentelemetry.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

to_file = ConsoleSpanExporter(
    out=Path("spans").open("a"),  # noqa: SIM115
    formatter=lambda span: f"{span.instrumentation_scope.name} {dict(span.attributes)}\n",
)
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(to_file))
trace.set_tracer_provider(provider)

httpx.HTTPXClientInstrumentor().instrument()
httpx.HTTPX2ClientInstrumentor().instrument()
OpenAIInstrumentor().instrument()
LangChainInstrumentor().instrument()
Langfuse(
    public_key="public",
    secret_key="secret",
    base_url=os.environ["TAVILY_BASE_URL"],
    span_exporter=InMemorySpanExporter(),
)

agent = create_agent(ChatOpenAI(model="gpt-5.1", use_responses_api=True)).with_config(
    callbacks=[CallbackHandler()]
)
