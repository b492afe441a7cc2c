"""The shop's handbook, as an MCP server on stdio. Tailrace starts it."""

from mcp.server import MCPServer

PAGES = {
    "delivery": "Parts arrive in 2 working days, and bicycles in 5. Delivery is free over 50 EUR.",
    "sizes": "Frame S fits riders of 155-168 cm, M 168-180 cm, and L 180-195 cm.",
    "warranty": "Frames are guaranteed for 10 years, and other parts for 2.",
}
server = MCPServer("handbook")


@server.tool()
def search_handbook(query: str) -> str:
    """Find the handbook's pages that mention any of these words."""
    words = query.lower().split()
    pages = (f"{title}: {text}" for title, text in PAGES.items())
    found = [page for page in pages if any(word in page.lower() for word in words)]
    return "\n".join(found) or f"Nothing was found. The pages are: {', '.join(PAGES)}."


if __name__ == "__main__":
    server.run()
