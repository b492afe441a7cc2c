"""Why a run did not complete, as the `data` of a v3 `error` event."""

from tailrace.events import Failure
from tailrace.jsontext import Json

SUB_AGENT_ERROR = "SUB_AGENT_ERROR"
_CODES = {
    "provider_silent": "STREAM_TIMEOUT",
    "step_limit": "TIMEOUT_ERROR",
    "provider_rate_limited": "RATE_LIMIT_ERROR",
    "provider_quota_exhausted": "RATE_LIMIT_ERROR",
    "provider_key_refused": "AUTH_ERROR",
    "model_key_missing": "AUTH_ERROR",
    "token_revoked": "AUTH_ERROR",
    "token_expired": "AUTH_ERROR",
    "provider_rejected_request": "INVALID_REQUEST_ERROR",
    "model_not_found": "INVALID_REQUEST_ERROR",
    "context_overflow": "INVALID_REQUEST_ERROR",
    "invalid_request": "INVALID_REQUEST_ERROR",
    # The API has no word for these three, and none of them may look like success.
    "stopped": "STOPPED",
    "interrupted": "INTERRUPTED",
    "approval_required": "APPROVAL_REQUIRED",
}


def error_data(failure: Failure, run_id: str, *, after_sub_agent: bool, debug: bool) -> Json:
    other = SUB_AGENT_ERROR if after_sub_agent else "LLM_CALLBACK_ERROR"
    return {
        "error": failure.summary or failure.message,  # a provider's words may quote a tool call
        "error_code": _CODES.get(failure.code, other),
        "details": failure.message if debug else f"Run {run_id} ended with `{failure.code}`.",
        "code": failure.code,
    }
