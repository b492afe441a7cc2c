"""What model calls cost, by the list prices that come with `genai-prices`."""

from collections.abc import Iterable

from tailrace.events import ModelCalled


def cost_of(calls: Iterable[ModelCalled]) -> float | None:
    """In US dollars. None if any of the prices is unknown."""
    try:
        return sum(_cost(call) for call in calls if call.usage.total_tokens) + 0.0
    except (LookupError, ValueError):
        return None


def _cost(call: ModelCalled) -> float:
    from genai_prices import Usage, calc_price

    provider, _, model = call.model.partition(":")
    usage = Usage(
        input_tokens=call.usage.input_tokens,
        output_tokens=call.usage.output_tokens,
        cache_read_tokens=call.usage.cache_read_tokens,
        cache_write_tokens=call.usage.cache_write_tokens,
    )
    return float(calc_price(usage, model, provider_id=provider).total_price)
