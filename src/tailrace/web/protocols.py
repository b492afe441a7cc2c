"""Every protocol that is served. A request is matched against their routes in this order."""

from tailrace.protocols import chatagents, health, runs_api

PROTOCOLS = [
    chatagents.PROTOCOL,
    runs_api.PROTOCOL,
    health.PROTOCOL,
]
