"""What model calls cost, by the list prices that come with `genai-prices`."""

from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from importlib.util import find_spec, module_from_spec

from genai_prices.data_snapshot import DataSnapshot, get_snapshot
from genai_prices.types import TieredPrices

from tailrace.events import ModelCalled
from tailrace.models.catalog import PROVIDERS


@cache
def own_price_lists() -> DataSnapshot:
    """Those of the providers that Tailrace calls itself. All the lists together take 7 MB."""
    spec = find_spec("genai_prices.data")
    assert spec and spec.loader
    spec.loader.exec_module(data := module_from_spec(spec))  # an import would keep it
    return DataSnapshot(
        [each for each in data.providers if each.id in PROVIDERS], from_auto_update=False
    )


def cost_of(calls: Iterable[ModelCalled]) -> float | None:
    """In US dollars. None if any of the prices is unknown."""
    try:
        return sum(_cost(call) for call in calls if call.usage.total_tokens) + 0.0
    except LookupError:
        return None


def _cost(call: ModelCalled) -> float:
    """`calc_price` gives the same sum, but checks the whole price list again at every call."""
    provider, _, name = call.model.partition(":")
    lists = own_price_lists() if provider in PROVIDERS else get_snapshot()
    _, model = lists.find_provider_model(name, None, provider, None)
    prices, used = vars(model.get_prices(datetime.now(UTC))), call.usage

    def rate(name: str, otherwise: float = 0) -> float:
        price: Decimal | TieredPrices | None = prices.get(name)
        if isinstance(price, TieredPrices):
            reached = [tier.price for tier in price.tiers if used.input_tokens > tier.start]
            price = reached[-1] if reached else price.base
        return otherwise if price is None else float(price)

    uncached = max(used.input_tokens - used.cache_read_tokens - used.cache_write_tokens, 0)
    millionths = (
        uncached * (input_rate := rate("input_mtok"))
        + used.cache_read_tokens * rate("cache_read_mtok", input_rate)
        + used.cache_write_tokens * rate("cache_write_mtok", input_rate)
        + used.output_tokens * rate("output_mtok")
    )
    return millionths / 1e6 + rate("requests_kcount") / 1e3
