import asyncio

from pytest_llmeval.models.limiter import Limiter


def test_a_refusal_narrows_it_to_what_is_served_and_successes_widen_it():
    async def run():
        limiter = Limiter()
        for _ in range(5):
            await limiter.acquire()
        limiter.refused(1)
        limiter.release()
        waiting = asyncio.create_task(limiter.acquire())
        await asyncio.sleep(0)
        assert (limiter.limit, waiting.done()) == (4, False)
        limiter.release()
        await waiting
        for _ in range(4):
            limiter.succeeded()
        assert limiter.limit == 5

    asyncio.run(run())
