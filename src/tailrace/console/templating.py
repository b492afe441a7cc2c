"""The templates. Jinja2 is loaded when the first one is asked for."""

from functools import cache
from typing import TYPE_CHECKING, Any

from tailrace.console import formats

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, /, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def part(macro: str, /, *arguments: Any, **options: Any) -> str:
    """A piece of an answer. A stream and a stored turn are drawn with the same macros."""
    macros = _environment().get_template("parts.html").module
    return str(getattr(macros, macro)(*arguments, **options))


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup

    from tailrace.console.markdown import code_block, to_html

    environment = Environment(
        loader=PackageLoader("tailrace.console"),
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "markdown": lambda text: Markup(to_html(text)),
        "code": lambda code, language="": Markup(code_block(code, language)),
        "amount": formats.count,
        "duration": formats.duration,
        "flowed": formats.flowed,
        "indented": formats.indented,
        "moment": formats.moment,
        "money": formats.money,
        "shortened": formats.shortened,
    }
    return environment
