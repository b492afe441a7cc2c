"""The errors and checks that OpenAI's two APIs, and their imitators, have in common."""

import re
from collections.abc import Collection

from tailrace.testing import catalog
from tailrace.testing.dialects.base import IMAGE_TYPES, Dialect
from tailrace.testing.refusal import Refusal
from tailrace.testing.replies import Fault
from tailrace.testing.seen import Json

_BY_STATUS = {401: "invalid_api_key", 429: "rate_limit_exceeded"}
_MESSAGES = {
    "invalid_api_key": "Incorrect API key provided.",
    "rate_limit_exceeded": "Rate limit reached for requests. Please try again later.",
    "insufficient_quota": (
        "You exceeded your current quota, please check your plan and billing details."
    ),
    "context_length_exceeded": (
        "Your input exceeds the context window of this model. "
        "Please adjust your input and try again."
    ),
    "tool_use_failed": "Tool call validation failed: parameters did not match schema",
}


class OpenAIStyle(Dialect):
    def refusal_for(self, fault: Fault) -> Refusal:
        status = fault.status or (400 if fault.code == "tool_use_failed" else 500)
        code = fault.code or _BY_STATUS.get(status)
        message = _MESSAGES.get(code or "") or (
            "The server had an error while processing your request."
            if status >= 500
            else "The request could not be accepted."
        )
        return Refusal(message, status, code=code, retry_after=fault.retry_after)

    def error_body(self, refusal: Refusal) -> Json:
        if refusal.code == "insufficient_quota":
            kind = refusal.code
        elif refusal.status == 429:
            kind = "requests"
        elif refusal.status >= 500 and refusal.code != "context_length_exceeded":
            kind = "server_error"
        else:
            kind = "invalid_request_error"
        error = {"message": refusal.message, "type": kind}
        return {"error": {**error, "param": refusal.param, "code": refusal.code}}

    def select(self, model: catalog.Model | None, status: int) -> None:
        if model is None:
            raise Refusal(
                f"The model `{self.body['model']}` does not exist or you do not have access to it.",
                status,
                code="model_not_found",
            )
        self.model = model

    def check_effort(self, effort: str | None, param: str) -> None:
        if effort and not self.model.efforts:
            raise unsupported(param)
        if effort:
            check_choice(effort, self.model.efforts, param, "unsupported_value")

    def check_tuning(self, effort: str | None, verbosity: str | None, param: str) -> None:
        if verbosity:
            levels = ("low", "medium", "high") if self.model.efforts else ("medium",)
            check_choice(verbosity, levels, param, "unsupported_value")
        if (effort or self.model.default_effort) != "none":
            for name in ("temperature", "top_p"):
                if self.body.get(name) not in (None, 1):
                    raise unsupported(name)

    def check_tool_names(self) -> None:
        for index, name in enumerate(self.seen.tools):
            check_length(name, 64, f"tools[{index}].name")
            if not re.fullmatch(r"[a-zA-Z0-9_-]+", name):
                raise Refusal(
                    f"Invalid 'tools[{index}].name': string does not match pattern. "
                    "Expected a string that matches the pattern '^[a-zA-Z0-9_-]+$'.",
                    code="invalid_value",
                )

    def check_image(self, url: str | None, param: str) -> None:
        self.attachments += 1
        if url and url.startswith("data:") and url[5:40].partition(";")[0] not in IMAGE_TYPES:
            raise Refusal(
                "You uploaded an unsupported image. Please make sure your image has one of the "
                "following formats: ['png', 'jpeg', 'gif', 'webp'].",
                code="invalid_image_format",
                param=param,
            )

    def check_file(self, file: Json, param: str) -> None:
        self.attachments += 1
        if not (data := file.get("file_data")):
            return
        if not file.get("filename"):
            raise Refusal(f"Missing required parameter: '{param}.filename'.", param=param)
        if not data.startswith("data:application/pdf;base64,"):
            raise Refusal(
                f"Invalid file data: '{param}.file_data'. Expected a base64-encoded data URL "
                "with an application/pdf MIME type.",
                code="invalid_value",
                param=param,
            )


def unsupported(param: str) -> Refusal:
    message = f"Unsupported parameter: '{param}' is not supported with this model."
    return Refusal(message, param=param)


def check_known(item: Json, known: Collection[str], path: str = "") -> None:
    for name in item:
        if name not in known:
            param = f"{path}.{name}".lstrip(".")
            raise Refusal(f"Unknown parameter: '{param}'.", code="unknown_parameter", param=param)


def check_choice(
    value: str, choices: Collection[str], param: str, code: str = "invalid_value"
) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        message = f"Invalid value: '{value}'. Supported values are: {listed}."
        raise Refusal(message, code=code, param=param)


def check_length(value: str, limit: int, param: str) -> None:
    if not value:
        raise Refusal(f"Invalid '{param}': empty string.", code="empty_string", param=param)
    if len(value) > limit:
        raise Refusal(
            f"Invalid '{param}': string too long. Expected a string with maximum length {limit}, "
            f"but got a string with length {len(value)} instead.",
            code="string_above_max_length",
            param=param,
        )
