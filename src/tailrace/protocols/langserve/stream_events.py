"""`/stream_events`: the run and its steps, as the events of LangChain's `astream_events` v2."""

from collections.abc import Iterable
from typing import Any

from tailrace.jsontext import Json
from tailrace.protocols.langserve.steps import Step, StepsEncoder
from tailrace.protocols.langserve.stream import data


class StreamEventsEncoder(StepsEncoder):
    def started(self, step: Step, record: Json) -> Iterable[bytes]:
        step.shown = self.filters.admit(step.name, step.type, step.tags)
        if step.type == "chat_model" and step.id != self.run.id:
            step.input = {"messages": [step.input["messages"]]}
        given = {"input": step.input} if "input" in record else {}
        return (_event(step, "start", given),) if step.shown else ()

    def streamed(self, step: Step, chunk: Any) -> Iterable[bytes]:
        return (_event(step, "stream", {"chunk": chunk}),) if step.shown else ()

    def token(self, step: Step, text: str, chunk: Json) -> bytes:
        return _event(step, "stream", {"chunk": chunk})

    def ended(self, step: Step, record: Json) -> Iterable[bytes]:
        if record["event"] == "error":
            result = {"error": record["error"]}
        else:
            result = {"output": _output(step, record["output"])}
        if step.id != self.run.id:
            result["input"] = record.get("input") or step.input or {}
        return (_event(step, record["event"], result),)

    def dispatched(self, record: Json) -> Iterable[bytes]:
        name, tags = record["name"], record["tags"]
        if not self.filters.admit(name, name, tags):
            return ()
        sender = self.steps.get(record["id"])
        parent_ids = sender.parent_ids if sender else []
        step = Step(record["id"], name, "custom", tags, record["metadata"], parent_ids)
        return (_event(step, "event", record["data"]),)


def _event(step: Step, what: str, details: Any) -> bytes:
    return data(
        {
            "event": f"on_{step.type}_{what}",
            "data": details,
            "name": step.name,
            "run_id": step.id,
            "tags": step.tags,
            "metadata": {k: v for k, v in step.metadata.items() if not k.startswith("__")},
            "parent_ids": step.parent_ids,
        }
    )


def _output(step: Step, output: Any) -> Any:
    if step.type == "chat_model":
        return output["generations"][0][0]["message"]
    if step.type == "llm":
        return {"generations": output["generations"], "llm_output": output["llm_output"]}
    return output
