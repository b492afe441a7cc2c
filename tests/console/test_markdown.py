import re
from html import unescape
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.console.live_markdown import LONGEST_OPEN_BLOCK, Drawing, LiveMarkdown
from tailrace.console.markdown import to_html

BLOCKS = [
    "# A heading",
    "Some **bold** and `code`, then a [link](https://example.com/a).",
    "Underlined\n---",
    "- one\n- two\n  - nested",
    "1. first\n\n2. second\n\n   more",
    "> quoted\nlazily",
    "| a | b |\n|---|--:|\n| 1 | 2 |",
    "```python\nx = 1\n\n# not a heading\n```",
    "    indented",
    "潮汐 \u2028 🌊\r\nnext line",
]
MARKUP = [
    *"<>\"'&[]()!`*|\\\n ",
    *("<script>", "<img src=x onerror=1>", "```", "![a](", "](", "<!--", "&lt;", ' "title"'),
    *("https://example.com/", "javascript:1", "data:text/html,", "//example.com", "|--:|"),
]


def drawings(text, size):
    markdown = LiveMarkdown()
    made = [markdown.add(text[at : at + size]) for at in range(0, len(text), size)]
    return [drawing for drawing in [*made, markdown.finish()] if isinstance(drawing, Drawing)]


@given(
    st.lists(st.sampled_from(BLOCKS), max_size=8),
    st.sampled_from(["\n", "\n\n"]),
    st.integers(1, 30),
)
def test_streaming_settles_on_what_rendering_the_whole_gives(blocks, gap, size):
    text = gap.join(blocks)
    assert "".join(drawing.settled for drawing in drawings(text, size)) == to_html(text)


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ("", "A *short* paragraph.\n\n"),
        ("", "one *endless* line "),
        ("", "- an item\n"),
        ("```\n", "x = (1)\n"),
        ("| a | b |\n|---|---|\n", "| 1 | 2 |\n"),
    ],
)
def test_what_is_drawn_grows_linearly(start, unit):
    def drawn(length):
        text = start + unit * (length // len(unit))
        return sum(len(settled) + len(open) for settled, open in drawings(text, 4))

    assert drawn(4 * LONGEST_OPEN_BLOCK) < 2.3 * drawn(2 * LONGEST_OPEN_BLOCK)


def test_a_code_block_that_is_cut_goes_on_as_code():
    lines = [f"# line {n}\n" for n in range(1000)]
    html = "".join(each.settled for each in drawings(f"```\n{''.join(lines)}```\nAfter", 5))
    code = "".join(re.findall(r"<code>(.*?)</code>", html, re.DOTALL))
    assert unescape(code) == "".join(lines)
    assert html.endswith("<p>After</p>\n")


def test_a_huge_piece_is_not_rendered_on_the_event_loop():
    assert drawings("*" * 1_000_000, 1_000_000) == []


def test_bare_addresses_are_links_and_images_are_too():
    html = to_html("See https://example.com/a?b=1&c=2. ![A chart](https://example.com/c.png)")
    assert re.findall(r'href="(.*?)".*?>(.*?)</a>', unescape(html)) == [
        ("https://example.com/a?b=1&c=2", "https://example.com/a?b=1&c=2"),
        ("https://example.com/c.png", "Image: A chart"),
    ]


class Inspector(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "img", "style", "iframe")
        for name, value in attributes:
            assert not name.startswith(("on", "src", "style"))
            assert name != "href" or value.startswith(("https://", "http://", "mailto:"))


@given(st.lists(st.sampled_from(MARKUP), max_size=30))
def test_no_text_becomes_active_html(pieces):
    Inspector().feed(to_html("".join(pieces)))
