"""What an agent takes and gives: its schemas, and a client's input checked against them."""

from collections.abc import Callable
from functools import cached_property
from inspect import get_annotations
from typing import Any, Literal, get_args

from fastapi.exceptions import RequestValidationError
from langchain_core.messages import AnyMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from pydantic import BaseModel, RootModel, create_model

from tailrace.agents.agent import Agent
from tailrace.errors import InvalidRequest, Unprocessable
from tailrace.jsontext import Json
from tailrace.protocols.common.client_config import ModelChoice
from tailrace.protocols.common.client_messages import parse_message, parse_messages
from tailrace.protocols.common.validation import Where, dotted, validated

Part = Literal["input", "output", "config"]


class Signature:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._runnable = agent.runnable

    def schema(self, part: Part, config: RunnableConfig) -> Json:
        """An empty schema, which allows anything, stands in for one that Pydantic cannot make."""
        return _if_possible(lambda: self._model(part, config).model_json_schema()) or {}

    def context(self, configurable: Json) -> Json | None:
        """LangServe has no `context`, so a graph's is taken from `configurable`."""
        return {k: v for k, v in configurable.items() if k in self._context_keys} or None

    def parse(self, sent: Any, where: Where) -> Any:
        """The input for a run. Only the agent's own schema can name a class to build."""
        if sent is None:
            raise _missing(where)
        if self._runnable:
            return _parsed_messages(_arguments(self._validated(sent, where), sent), where)
        if self.agent.chats:
            return self._chat_state(sent, where)
        return self._state(sent, where)

    def _chat_state(self, sent: Any, where: Where) -> Json:
        if not isinstance(sent, dict):
            raise Unprocessable(f"`{dotted(where)}` must be an object that has `messages`.")
        keys = self.agent.graph.channels if self.agent.has_public_state else ()
        others = {key: value for key, value in sent.items() if key in keys and key != "messages"}
        state: Json = self._state(others, where) if others else {}
        at_messages = *where, "messages"
        if sent.get("messages"):
            messages = parse_messages(sent["messages"], dotted(at_messages))
            if self.agent.takes_model_choice and _is_empty_question(messages[-1]):
                raise InvalidRequest(
                    f"The last of `{dotted(at_messages)}` is empty. Send the user's message in it."
                )
            return state | {"messages": messages}
        if not state:
            raise _missing(at_messages)
        return state

    def _state(self, sent: Any, where: Where) -> Any:
        """A graph's input may leave keys out, and must not reset them to their defaults."""
        if not isinstance(sent, dict):
            if not isinstance(self.agent.graph.output_channels, str):
                raise Unprocessable(f"`{dotted(where)}` must be an object: the graph's state.")
            return _parsed_messages(_arguments(self._validated(sent, where), sent), where)
        try:
            state = _arguments(self._validated(sent, where), sent)
        except RequestValidationError as error:
            # LangGraph itself requires keys of a Pydantic state only, not of a TypedDict.
            lenient = issubclass(self._input_model or BaseModel, RootModel)
            if mistakes := [m for m in error.errors() if not (lenient and _is_absent(m, where))]:
                raise RequestValidationError(mistakes) from None
            state = sent
        coerced = state if isinstance(state, dict) else {}
        return _parsed_messages({k: coerced.get(k, value) for k, value in sent.items()}, where)

    def _validated(self, sent: Any, where: Where) -> Any:
        return validated(self._input_model, sent, where) if self._input_model else sent

    @cached_property
    def _input_model(self) -> type[BaseModel] | None:
        model = _if_possible(lambda: self._model("input", {}))
        return model if isinstance(model, type) and issubclass(model, BaseModel) else None

    @cached_property
    def _context_keys(self) -> set[str]:
        if self._runnable or not self.agent.has_public_state:
            return set()
        classes = getattr(self.agent.graph.context_schema, "__mro__", ())
        return {key for cls in classes for key in get_annotations(cls)}

    def _model(self, part: Part, config: RunnableConfig) -> Any:
        if not self.agent.has_public_state:
            if part == "config":
                return create_model("Config", configurable=(ModelChoice, None))
            return create_model(part.title(), messages=(list[AnyMessage], ...))
        served: Runnable[Any, Any] = self._runnable or self.agent.graph
        if part == "input":
            return served.get_input_schema(config)
        if part == "output":
            return served.get_output_schema(config)
        if self._runnable:
            return self._runnable.config_schema(include=["configurable"])
        context = self.agent.graph.context_schema
        fields: Json = {"configurable": (context, None)} if context else {}
        return create_model(served.get_name("Config"), **fields)


def _if_possible(make: Callable[[], Any]) -> Any:
    """Pydantic refuses many types that a graph may hold, and `typing.TypedDict` on Python 3.11."""
    try:
        return make()
    except Exception:
        return None


def _arguments(checked: Any, sent: Any) -> Any:
    """The input to give a Runnable: a dict, or the model itself if that is a `CustomUserType`."""
    if isinstance(checked, RootModel):
        return checked.root
    ancestors = {cls.__name__ for cls in type(checked).__mro__}
    if not isinstance(checked, BaseModel) or "CustomUserType" in ancestors:
        return checked
    fields = {
        name: value
        for name, field in type(checked).model_fields.items()
        # LangChain marks an optional variable with a default that the variable cannot take.
        if (value := getattr(checked, name)) is not None or type(None) in get_args(field.annotation)
    }
    return sent | fields if isinstance(sent, dict) else fields


def _parsed_messages(value: Any, where: Where) -> Any:
    """Give each message its real class. For a field of type `BaseMessage`, Pydantic does not."""
    if isinstance(value, BaseMessage):
        return parse_message(
            value.model_dump(exclude_unset=True) | {"type": value.type}, dotted(where)
        )
    if type(value) is list:
        return [_parsed_messages(item, (*where, index)) for index, item in enumerate(value)]
    if type(value) is dict:
        return {key: _parsed_messages(item, (*where, key)) for key, item in value.items()}
    return value


def _is_empty_question(message: BaseMessage) -> bool:
    only_text = all(block["type"] == "text" for block in message.content_blocks)
    return message.type == "human" and only_text and not message.text.strip()


def _is_absent(mistake: Json, where: Where) -> bool:
    return bool(mistake["type"] == "missing" and len(mistake["loc"]) == len(where) + 2)


def _missing(where: Where) -> RequestValidationError:
    mistake = {"type": "missing", "loc": ("body", *where), "msg": "Field required, and not empty"}
    return RequestValidationError([mistake])
