from contextlib import suppress

import pytest
from genai_prices import Usage as Counts
from genai_prices import calc_price
from genai_prices.data_snapshot import get_snapshot

from tailrace.events import ModelCalled, Place, Usage
from tailrace.models.prices import cost_of


def call(model, usage):
    return ModelCalled(1.0, 0.0, Place(), model, usage)


@pytest.mark.parametrize(
    "usage", [Usage(100, 10), Usage(9000, 700, 5000, 3000), Usage(900_000, 50, 200_000, 1)]
)
def test_every_listed_model_costs_what_the_price_library_says(usage):
    counts = Counts(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    expected = {}
    for provider in get_snapshot().providers:
        for model in provider.models:
            with suppress(LookupError):
                price = calc_price(counts, model.id, provider_id=provider.id).total_price
                expected[f"{provider.id}:{model.id}"] = float(price)

    assert len(expected) > 500
    assert {model: cost_of([call(model, usage)]) for model in expected} == pytest.approx(expected)


def test_one_unknown_price_makes_the_sum_unknown():
    known, unknown = call("openai:gpt-4.1", Usage(9, 9)), call("compatible:mine", Usage(9, 9))

    assert cost_of([known]) > 0
    assert cost_of([known, unknown]) is None
