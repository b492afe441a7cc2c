"""A Markdown table that is printed row by row, as the figures come in."""


class Table:
    def __init__(self, labels: dict[str, int], figures: list[str]) -> None:
        """`labels` are the text columns, each with its width."""
        self._formats = [f"<{width}" for width in labels.values()]
        self._formats += [f">{len(heading)}" for heading in figures]
        rules = ["-" * width for width in labels.values()]
        rules += [":".rjust(len(heading), "-") for heading in figures]
        print()
        self.add(*labels, *figures)
        self.add(*rules)

    def add(self, *cells: str | float) -> None:
        padded = (format(_text(c), form) for c, form in zip(cells, self._formats, strict=True))
        print("|", " | ".join(padded), "|", flush=True)


def _text(cell: str | float) -> str:
    if isinstance(cell, str):
        return cell
    return f"{cell:,.0f}" if cell >= 100 else f"{cell:.1f}"
