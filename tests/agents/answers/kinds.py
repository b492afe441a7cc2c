"""The graphs that are compared with plain LangGraph, by what their streams should hold."""

STREAM_AT_ONCE = ["stock", "deep", "loop", "one_node", "bare", "nested", "routed", "hidden"]
STREAM_ONCE_KNOWN = ["template", "condensing", "research", "delegating"]
FORECAST_RIGHTLY = [
    *STREAM_AT_ONCE,
    *STREAM_ONCE_KNOWN,
    *["summarising", "relinked", "relinked_later", "relinked_by_id", "drafting_only", "branches"],
    *["direct", "structured", "constant", "constant_nested", "reused_id", "reused_id_appended"],
    *["call_limit", "tool_limit", "condensed", "redacting_output", "before_its_question"],
]
# What these stream at first cannot be told from an answer.
CORRECTED = [
    *["guarded", "guarded_in_place", "guarded_by_removal", "silenced"],
    *["grading", "supervising", "falling_back", "with_fallbacks"],
]
