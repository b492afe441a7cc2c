"""Turns what the SDKs and LangChain raise into one error with a stable code."""

import email.utils
import json
import time
from contextlib import suppress
from typing import Any

import httpx
import httpx2
from aiohttp import ClientConnectionError, ClientPayloadError
from langchain_core.exceptions import ContextOverflowError

from tailrace.errors import ModelError
from tailrace.jsontext import Json, well_formed
from tailrace.models.lane import dialects

TRANSIENT = {"provider_rate_limited", "provider_unavailable", "provider_cut_off"}
DETAIL_LENGTH = 400

_SDKS = {"anthropic", "openai", "groq"}
_OVERFLOW_PHRASES = (
    "context_length_exceeded",
    "prompt is too long",
    "context window",
    "context length",
    "context size",
    "input is too long",
    "maximum prompt length",
    "exceeds the maximum number of tokens",
)
# An error inside a 200 has no status of its own.
_STATUS_OF_TYPE = {
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "invalid_request_error": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "billing_error": 402,
    "insufficient_quota": 402,
    "tool_use_failed": 500,  # Groq's model wrote a malformed call, and may not do so again
    "throttlingException": 429,
    "validationException": 400,
}
_EXPLANATIONS = {
    "provider_key_refused": "{} refused the API key. Check the key and what it may use.",
    "provider_quota_exhausted": "{} says that the account is out of credit. Check its billing.",
    "model_not_found": "{} does not have this model. Check its name.",
    "context_overflow": "{} says that the conversation is too long for this model.",
    "provider_rate_limited": "{} is limiting the rate of requests. Try again later.",
    "provider_rejected_request": "{} rejected the request.",
    "provider_unavailable": "{} failed or could not be reached. Try again.",
    "provider_cut_off": "{} broke off its answer. Try again.",
}


class StreamCutOff(ConnectionError):
    """A model's stream ended before it had said why the answer stops."""


_UNREACHABLE_IN_BOTO = {
    ("botocore.exceptions", "ConnectionError"),
    ("botocore.exceptions", "HTTPClientError"),
    ("urllib3.exceptions", "HTTPError"),
}
_BROKEN_STREAM = (
    StreamCutOff,
    ClientPayloadError,
    httpx.ReadError,
    httpx.RemoteProtocolError,
    httpx2.ReadError,
    httpx2.RemoteProtocolError,
)


def raised_by_provider(error: BaseException) -> bool:
    names = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(error).__mro__}
    if ("langchain_core", "ModelError") in names or isinstance(error, StreamCutOff):
        return True
    return any(package in _SDKS for package, _ in names) or _is_of_a_model_request(error)


def _is_of_a_model_request(error: BaseException) -> bool:
    """Some SDKs let their HTTP client's errors through. A node's own requests raise the same."""
    if not isinstance(error, httpx.HTTPError | httpx2.HTTPError):
        return False
    with suppress(RuntimeError):  # it has no request, or one whose body was a stream
        request = error.request
        return bool(dialects.of_path(request.url.path)) and b'"model"' in request.content
    return False


def explain(error: Exception, provider: str = "The model's provider") -> ModelError:
    """`error` came out of a model call."""
    if isinstance(error, ModelError):
        return error
    fields = _error_fields(error)
    detail = well_formed(str(fields.get("message") or error))
    code = _code(error, [str(fields.get("code")), str(fields.get("type"))], detail)
    if code is None:
        return ModelError(f"{provider} gave an answer that could not be used: {detail[:200]}")
    message = summary = _EXPLANATIONS[code].format(provider)
    # The text of a refusal may quote the key.
    if detail and code not in ("provider_key_refused", "provider_cut_off"):
        message += f" ({detail[:DETAIL_LENGTH]})"
    return ModelError(message, code=code, retry_after=_retry_after(error), summary=summary)


def _error_fields(error: BaseException) -> Json:
    """The object in which the provider describes the error, however it and the SDK wrap it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore's
        return {key.lower(): value for key, value in response.get("Error", {}).items()}
    body: Any = getattr(error, "body", None) or getattr(error, "details", None)
    if isinstance(error, httpx.HTTPStatusError):
        body = error.response.text
    if isinstance(body, str):
        with suppress(ValueError):
            body = json.loads(body)
    if isinstance(body, list) and body:  # Gemini's Chat Completions
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    if isinstance(body, dict):
        return body
    return _error_fields(error.__cause__) if error.__cause__ else {}


def _status(error: BaseException) -> int | None:
    """The HTTP status that came with an error. It is 200 if the error came inside a stream."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 200))
    # Gemini and OpenRouter give the status as the code, even inside a stream.
    for status in (
        getattr(error, "status_code", None),
        getattr(error, "code", None),
        getattr(response, "status_code", None),
    ):
        if isinstance(status, int):
            return status if status >= 400 else 200
    return _status(error.__cause__) if error.__cause__ else None


def _code(error: Exception, labels: list[str], detail: str) -> str | None:
    if _broke_off(error):
        return "provider_cut_off"
    if _is_unreachable(error):
        return "provider_unavailable"
    status = _status(error)
    if status is None and not raised_by_provider(error):
        # LangChain reports a failed Responses stream as a ValueError that begins with its code.
        labels = [label for label in _STATUS_OF_TYPE if label in detail]
        if not labels and "context_length_exceeded" not in detail:
            return None
    status = status or 200
    named = next((_STATUS_OF_TYPE[label] for label in labels if label in _STATUS_OF_TYPE), 500)
    if status == 200 or named in (402, 404):
        status = named
    said = f"{labels} {detail}".lower()
    overflowed = status != 429 and any(phrase in said for phrase in _OVERFLOW_PHRASES)
    if overflowed or status == 413 or isinstance(error, ContextOverflowError):
        return "context_overflow"
    if status >= 500 or status in (408, 409):
        return "provider_unavailable"
    return {
        401: "provider_key_refused",
        402: "provider_quota_exhausted",
        403: "provider_key_refused",
        404: "model_not_found",
        429: "provider_rate_limited",
    }.get(status, "provider_rejected_request")


def _broke_off(error: BaseException | None) -> bool:
    """Each SDK wraps a failure to read the body differently, and Groq's not at all."""
    if type(error).__name__ == "IncompleteStreamError":  # only newer versions of LangChain have it
        return True
    while error and not isinstance(error, _BROKEN_STREAM):
        error = error.__cause__
    return error is not None


def _is_unreachable(error: Exception) -> bool:
    """Some SDKs let the errors of their HTTP client through."""
    unwrapped = ConnectionError, httpx.TransportError, httpx2.TransportError, ClientConnectionError
    if isinstance(error, unwrapped):
        return True
    names = {(cls.__module__, cls.__name__) for cls in type(error).__mro__}
    return not names.isdisjoint(_UNREACHABLE_IN_BOTO)


def _retry_after(error: Exception) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
