"""Finds the Python code that reading a stored value would run, without running any of it."""

import pickletools

import msgspec

from tailrace.db.checkpoints.values import BLANK_MESSAGES, Inline

UNKNOWN = "data in an unknown format"
_PLAIN_KINDS = "null", "bytes", "bytearray"
# LangGraph's MessagePack extensions.
_CALLS = 0, 1, 2, 4, 5  # [module, name, arguments]
_METHOD_CALL = 3  # [module, name, argument, method]
_PLAIN_EXTENSIONS = 6, 7, 8
_PATHS = "Path PosixPath WindowsPath"
# Whatever their arguments are, these only build a value.
_SAFE_BY_MODULE = {
    "builtins": "set frozenset",
    "collections": "deque",
    "datetime": "date datetime datetime.fromisoformat time timedelta timezone",
    "decimal": "Decimal",
    "ipaddress": "IPv4Address IPv4Interface IPv4Network IPv6Address IPv6Interface IPv6Network",
    "pathlib": _PATHS,
    "pathlib._local": _PATHS,
    "re": "compile",
    "uuid": "UUID",
    "zoneinfo": "ZoneInfo",
    "langchain_core.documents.base": "Document",
    "langchain_core.messages.ai": "AIMessage AIMessageChunk",
    "langchain_core.messages.base": "BaseMessage BaseMessageChunk",
    "langchain_core.messages.chat": "ChatMessage ChatMessageChunk",
    "langchain_core.messages.function": "FunctionMessage FunctionMessageChunk",
    "langchain_core.messages.human": "HumanMessage HumanMessageChunk",
    "langchain_core.messages.modifier": "RemoveMessage",
    "langchain_core.messages.system": "SystemMessage SystemMessageChunk",
    "langchain_core.messages.tool": "ToolMessage ToolMessageChunk",
    "langgraph.store.base": "Item",
    "langgraph.types": "Command Interrupt Overwrite Send TimeoutPolicy",
}
_SAFE = {(module, name) for module, names in _SAFE_BY_MODULE.items() for name in names.split()}


def code_named_in(value: Inline) -> set[str]:
    """Describe each class or function in a value that is not known to be safe."""
    if value.kind in _PLAIN_KINDS:
        return set()
    try:
        if value.kind == "pickle":
            return {_describe_pickle(value.data)}
        if value.kind == "msgpack" or value.kind in BLANK_MESSAGES:
            return _in_msgpack(value.data)
    except (ValueError, TypeError, RecursionError, msgspec.DecodeError):
        pass
    return {UNKNOWN}


def _in_msgpack(data: bytes) -> set[str]:
    found: set[str] = set()

    def note(code: int, payload: memoryview) -> None:
        match msgspec.msgpack.decode(payload, ext_hook=note):
            case _ if code in _PLAIN_EXTENSIONS:
                return
            case [str(module), str(name), *_] if code in _CALLS:
                pass
            case [str(module), str(name), _, str(method)] if code == _METHOD_CALL:
                name = f"{name}.{method}"
            case _:
                found.add(UNKNOWN)
                return
        if (module, name) not in _SAFE:
            found.add(f"{module}.{name}")

    msgspec.msgpack.decode(data, ext_hook=note)
    return found


def _describe_pickle(data: bytes) -> str:
    """Name a pickle's classes, for a message. No pickle is safe, whatever it seems to name."""
    names: list[str] = []
    memo: list[object] = []
    pushed: list[object] = [None, None]
    for operation, argument, _ in pickletools.genops(data):
        if operation.name == "MEMOIZE":
            memo.append(pushed[-1])
        elif operation.name in ("BINGET", "LONG_BINGET") and isinstance(argument, int):
            pushed += memo[argument : argument + 1]
        elif operation.name != "FRAME":
            if operation.name == "STACK_GLOBAL":
                names.append(f"{pushed[-2]}.{pushed[-1]}")
            pushed = [pushed[-1], argument]
    if not names:
        return "a pickle"
    return f"a pickle of {' and '.join(dict.fromkeys(names))}"
