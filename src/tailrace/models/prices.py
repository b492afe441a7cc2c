"""What model calls cost, by the list prices that come with `genai-prices`."""

from collections.abc import Iterable

from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

from tailrace.events import ModelCalled


def load_prices() -> None:
    """Load the price lists now, so that the first run does not wait for them."""
    get_snapshot()


def cost_of(calls: Iterable[ModelCalled]) -> float | None:
    """The cost in US dollars, or None if any of the prices is unknown."""
    try:
        return sum((_cost(call) for call in calls if call.usage.total_tokens), 0.0)
    except (LookupError, ValueError):  # the second is for counts that contradict each other
        return None


def _cost(call: ModelCalled) -> float:
    provider, _, name = call.model.partition(":")
    usage = Usage(
        input_tokens=call.usage.input_tokens,
        output_tokens=call.usage.output_tokens,
        cache_read_tokens=call.usage.cache_read_tokens,
        cache_write_tokens=call.usage.cache_write_tokens,
    )
    return float(calc_price(usage, name, provider_id=provider).total_price)
