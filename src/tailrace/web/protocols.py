"""Every protocol that is served. A request is matched against their routes in this order."""

from tailrace import console
from tailrace.protocols import (
    ag_ui,
    ai_sdk,
    approvals,
    chatagents,
    langgraph,
    langserve,
    openai,
    operations,
    runs_api,
    v3,
)

PROTOCOLS = [
    chatagents.PROTOCOL,
    v3.PROTOCOL,
    ag_ui.PROTOCOL,
    ai_sdk.PROTOCOL,
    openai.PROTOCOL,
    langgraph.PROTOCOL,
    runs_api.PROTOCOL,
    approvals.PROTOCOL,
    operations.PROTOCOL,
    console.PROTOCOL,
    langserve.PROTOCOL,  # last, because its paths begin with any agent's name
]
PUBLIC_PATHS = {path for protocol in PROTOCOLS for path in protocol.public_paths}
