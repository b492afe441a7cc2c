"""Run the simulator by itself: `python -m tailrace.testing --port 9000`."""

import argparse
import contextlib
import time

from tailrace.testing import Simulator, demo_responder


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tailrace.testing",
        description="Simulate Anthropic, OpenAI, Groq and Tavily on a loopback port.",
    )
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--context-window", type=int, metavar="TOKENS")
    parser.add_argument("--demo", action="store_true", help="search and answer in Markdown")
    options = parser.parse_args()
    simulator = Simulator(
        port=options.port,
        context_window=options.context_window,
        responder=demo_responder if options.demo else None,
        keep=0,  # Nobody can read the requests from another process.
    )
    with simulator, contextlib.suppress(KeyboardInterrupt):
        lines = [f"export {name}={value}" for name, value in simulator.environment().items()]
        print("\n".join(lines), flush=True)
        while True:
            time.sleep(3600)


if __name__ == "__main__":
    main()
