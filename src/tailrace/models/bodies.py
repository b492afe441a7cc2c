"""Spares the SDKs work on a request's body that changes nothing in it."""

from functools import cache
from typing import Any

import msgspec

from tailrace.jsontext import Json


def sent_as_is(arguments: Json, *names: str) -> Json:
    """Move lists to `extra_body`, which an SDK sends without looking at their items.

    It would match each message or tool against every type that it could be, on the event loop.
    """
    moved = {name: arguments[name] for name in names if isinstance(arguments.get(name), list)}
    extra = moved | (arguments.get("extra_body") or {})
    rest = {name: value for name, value in arguments.items() if name not in moved}
    required: Json = {"messages": []} if "messages" in moved else {}
    return rest | required | {"extra_body": extra}


def encoding_quickly(client: Any) -> None:
    """The SDKs encode with `json`, which holds up every stream for 5 ms for each megabyte."""
    build_request = client._build_request

    def build(options: Any, **how: Any) -> Any:
        if isinstance(options.json_data, dict) and not options.files:
            try:
                content = msgspec.json.encode({**options.json_data, **(options.extra_json or {})})
            except TypeError:  # one of the SDK's own objects, from a user's graph
                return build_request(options, **how)
            encoded = {"content": content, "json_data": None, "extra_json": None, "files": None}
            options = options.model_copy(update=encoded)
        return build_request(options, **how)

    client._build_request = build
    client._prepare_url = cache(client._prepare_url)  # it parses the same one for every call
