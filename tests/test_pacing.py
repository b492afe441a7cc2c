import asyncio
from itertools import groupby

from tailrace.pacing import Turnstile


async def test_a_rush_goes_through_in_order_with_other_work_in_between():
    turnstile, happened = Turnstile(at_once=4), []

    async def arrive(number):
        await turnstile.enter()
        happened.append(number)

    for _ in range(2):
        rush = asyncio.gather(*map(arrive, range(10)))
        while not rush.done():
            happened.append(None)
            await asyncio.sleep(0)

    batches = [[*same] for others, same in groupby(happened, lambda n: n is None) if not others]
    assert batches == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]] * 2
