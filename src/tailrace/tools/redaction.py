"""Takes secrets out of text that will be stored or shown."""

import json
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

SHORTEST_SECRET = 6


def redact(text: str, secrets: Iterable[str]) -> str:
    """A server that repeats a secret may have escaped it, for a URL or for JSON."""
    spellings = {s for secret in secrets if len(secret) >= SHORTEST_SECRET for s in _forms(secret)}
    # The longest first, since one secret may contain another.
    for spelling in sorted(spellings, key=len, reverse=True):
        text = text.replace(spelling, "[redacted]")
    return text


def _forms(secret: str) -> set[str]:
    raw = secret.encode(errors="replace")
    in_json = [json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)]
    in_url = [quote(raw), quote(raw, safe=""), quote_plus(raw)]
    return {secret, *in_json, in_json[0].replace("/", "\\/"), *in_url}
