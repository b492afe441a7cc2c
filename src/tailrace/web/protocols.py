"""Every protocol that is served. A request is matched against their routes in this order."""

from tailrace import console
from tailrace.protocols import (
    ag_ui,
    ai_sdk,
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
    operations.PROTOCOL,
    console.PROTOCOL,
    langserve.PROTOCOL,  # late, because its paths begin with any agent's name
]
_ENCODERS = {name: make for protocol in PROTOCOLS for name, make in protocol.encoders.items()}
PROTOCOLS.append(runs_api.protocol(_ENCODERS))
PUBLIC_PATHS = {path for protocol in PROTOCOLS for path in protocol.public_paths}
