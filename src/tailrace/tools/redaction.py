"""Takes secrets out of text that will be stored or shown."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import quote, quote_plus

from tailrace.config.template import Template
from tailrace.config.tools import ToolConfig

SHORTEST_SECRET = 6
_SECRET_NAME = re.compile("key|token|secret|pass|auth|cookie|credential", re.IGNORECASE)


def redact(text: str, secrets: Iterable[str]) -> str:
    """A server that repeats a secret may have escaped it, for a URL or for JSON."""
    spellings = {s for secret in secrets if len(secret) >= SHORTEST_SECRET for s in _forms(secret)}
    # The longest first, since one secret may contain another.
    for spelling in sorted(spellings, key=len, reverse=True):
        text = text.replace(spelling, "[redacted]")
    return text


def _forms(secret: str) -> set[str]:
    raw = secret.encode(errors="replace")
    texts = [secret, raw.decode("latin-1")]  # as most servers read a header
    in_json = [json.dumps(t, ensure_ascii=only)[1:-1] for t in texts for only in (True, False)]
    in_url = [quote(raw), quote(raw, safe=""), quote_plus(raw)]
    return {*texts, *in_json, in_json[0].replace("/", "\\/"), *in_url}


def stored_secrets(
    environment: Mapping[str, Template], tools: Sequence[ToolConfig]
) -> Iterator[str]:
    """What has a secret's name, and what is from the server's environment. Hosts and the parts
    of a command are spared, since the links and paths in a result begin with them."""
    public = [template for tool in tools for template in _public_parts(tool)]
    spared = {slot.name for t in public for slot in [*t.slots("fixed"), *t.slots("variable")]}
    for key, template in [*environment.items(), *(p for tool in tools for p in tool.templates())]:
        for slot in template.slots("fixed"):
            if _SECRET_NAME.search(slot.name) or not {key, slot.name} & spared:
                yield slot.value
        if _SECRET_NAME.search(key) and not template.slots("variable"):
            yield re.sub(r"^(Bearer|Basic|Token) ", "", template.text)
        yield from re.findall(r"://[^/:@]*:([^/@]+)@", template.text)  # a URL's password
        if key == "url" and len(template.parts) == 1 and template.slots("fixed"):
            yield re.sub(r"^\w+://[^/?]*", "", template.text)  # a webhook's key is its path


def _public_parts(tool: ToolConfig) -> list[Template]:
    return [tool.url.split_url()[0]] if tool.url else getattr(tool, "command", [])
