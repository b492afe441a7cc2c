"""Markdown from a model, as HTML that can neither run nor fetch anything.

Import it where it is used: markdown-it and Pygments are not loaded until the console is.
"""

import re
from collections.abc import Sequence
from functools import cache
from html import escape
from typing import Any

import pygments
from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name

LONGEST_HIGHLIGHTED = 50_000
_LINKABLE = re.compile(r"https?://|mailto:", re.IGNORECASE)
_BARE_ADDRESS = re.compile(r"""(https?://[^\s<>"]*[\w/=#])""", re.ASCII)
_ELSEWHERE = 'target="_blank" rel="noopener noreferrer"'


def to_html(text: str) -> str:
    return render(parse(text))


def parse(text: str) -> list[Token]:
    return _parser().parse(text)


def render(tokens: Sequence[Token]) -> str:
    html: str = _parser().renderer.render(tokens, _parser().options, {})
    return html


def code_block(code: str, language: str = "") -> str:
    name = language.lower()
    if name in _languages() and len(code) <= LONGEST_HIGHLIGHTED:
        body = pygments.highlight(code, _lexer(name), _formatter())
    else:
        body = escape(code)
    if not code.endswith("\n"):
        body = body.removesuffix("\n")  # Pygments adds one, and the line may go on
    return (
        f'<div class="code"><div class="code-head"><span>{escape(language)}</span>'
        '<button type="button" data-action="copy-code" aria-label="Copy code">Copy</button></div>'
        f'<pre tabindex="0"><code>{body}</code></pre></div>'
    )


class _Renderer(RendererHTML):
    """markdown-it calls the method that has a token's type for its name."""

    def fence(self, tokens: Sequence[Token], idx: int, *_: Any, **__: Any) -> str:
        return code_block(tokens[idx].content, next(iter(tokens[idx].info.split()), ""))

    code_block = fence

    def link_open(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        return f"<a{self.renderAttrs(tokens[idx])} {_ELSEWHERE}>"

    def image(self, tokens: Sequence[Token], idx: int, *_: Any, **__: Any) -> str:
        """A link. Fetching an image would tell its host whatever the model put in the address."""
        address = escape(str(tokens[idx].attrs["src"]))
        label = f"Image: {escape(tokens[idx].content) or address}"
        if tokens[idx].meta["in_link"]:
            return label
        return f'<a class="image-link" href="{address}" title="{address}" {_ELSEWHERE}>{label}</a>'

    def text(self, tokens: Sequence[Token], idx: int, *_: Any, **__: Any) -> str:
        if tokens[idx].meta.get("in_link", True):
            return escape(tokens[idx].content)
        pieces = [escape(piece) for piece in _BARE_ADDRESS.split(tokens[idx].content)]
        pieces[1::2] = [f'<a href="{url}" {_ELSEWHERE}>{url}</a>' for url in pieces[1::2]]
        return "".join(pieces)

    def table_open(self, *_: Any) -> str:
        return '<div class="scroller" tabindex="0"><table>'

    def table_close(self, *_: Any) -> str:
        return "</table></div>"


def _annotate(state: StateCore) -> None:
    for block in state.tokens:
        if style := block.attrs.pop("style", None):  # the content security policy forbids it
            block.attrs["class"] = str(style).replace("text-align:", "align-")
        depth = 0
        for token in block.children or ():
            if token.type == "link_open":
                depth += 1
            elif token.type == "link_close":
                depth -= 1
            token.meta["in_link"] = depth > 0


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_LINKABLE.match(url))


@cache
def _parser() -> MarkdownIt:
    parser = _Parser("commonmark", {"html": False, "breaks": True}, renderer_cls=_Renderer)
    parser.core.ruler.push("annotate", _annotate)
    return parser.enable(["table", "strikethrough"])


@cache
def _languages() -> frozenset[str]:
    """Asked for any other name, Pygments searches every installed package for plugins."""
    names = {name for _, aliases, *_ in get_all_lexers(plugins=False) for name in aliases}
    return frozenset(names)


@cache
def _lexer(name: str) -> Lexer:
    return get_lexer_by_name(name, stripnl=False)


@cache
def _formatter() -> "HtmlFormatter[str]":
    return HtmlFormatter(nowrap=True, classprefix="hl-")
