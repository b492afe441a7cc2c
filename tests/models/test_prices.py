import pytest

from tailrace.events import ModelCalled, Place, Usage
from tailrace.models.prices import cost_of


def call(model, usage):
    return ModelCalled(1.0, 0.0, Place(), model, usage)


def test_cached_tokens_cost_their_own_price():
    usage = Usage(10_000, 1000, cache_read_tokens=5000, cache_write_tokens=3000)
    dollars_per_million = 2000 * 3 + 5000 * 0.3 + 3000 * 3.75 + 1000 * 15

    cost = cost_of([call("anthropic:claude-sonnet-4-5", usage)])

    assert cost == pytest.approx(dollars_per_million / 1e6)


def test_counts_that_contradict_each_other_have_no_price():
    assert cost_of([call("anthropic:claude-sonnet-4-5", Usage(10, 1, 500))]) is None


def test_one_unknown_price_makes_the_sum_unknown():
    known, unknown = call("openai:gpt-4.1", Usage(9, 9)), call("compatible:mine", Usage(9, 9))

    assert cost_of([known]) > 0
    assert cost_of([known, unknown]) is None
