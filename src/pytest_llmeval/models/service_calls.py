"""A call to the user's own service, on the path of every model call.

The service is the application, so an equal request says nothing about its answer. Only
--llmeval-replay serves one from what is stored: the cache and `replay: unchanged` never do.
"""

from collections.abc import Callable
from typing import Any

from pytest_llmeval.errors import InputError, ModelError
from pytest_llmeval.models.call import Call, Queue
from pytest_llmeval.models.gateway import Gateway, charge
from pytest_llmeval.models.request import SERVICE, Body, Post, Route, Target
from pytest_llmeval.runs.records import Usage
from pytest_llmeval.tracing.spans import span

Prepare = Callable[[], tuple[Target, Body]]  # reads the environment, which a replay does not need
_REPLAYED = (
    "The service was not called: its replies come from recordings, so this run says nothing "
    "about a change to it."
)
_UNCAPPED = "max_spend covers only the judges: what the service spends cannot be seen."


async def call_service(gateway: Gateway, name: str, shown: Body, prepare: Prepare) -> Any:
    """Its reply as it is stored. `shown` is the request with no value of the environment's."""
    gateway.check_running()
    with span(name, SERVICE, shown) as step:
        call = Call(gateway, Route(SERVICE, "", name), "", shown, step)
        call.slot = call.slot._replace(cache_key=None)
        usage = Usage(unmetered=1, cost=None, spend=None)  # a call that fails may have cost too
        try:
            if gateway.replay:
                reply = call.stored()
                gateway.dispatcher.note(_REPLAYED)
            else:
                reply = await _send(call, prepare, usage)
            if (status := int(reply["http"]["status"])) >= 400:
                step.error = f"HTTP {status}"
            usable = True if gateway.record else None
            retries, usage = (
                usage.retries,
                call.settle(reply, live=not gateway.replay, usable=usable),
            )
            usage.retries = retries
            return reply
        finally:
            step.attributes["usage"] = usage
            charge(usage)


async def _send(call: Call, prepare: Prepare, usage: Usage) -> Any:
    gateway = call.gateway
    try:
        target, request = prepare()
    except InputError as error:
        gateway.stop(str(error))
    if gateway.settings.max_spend is not None:
        gateway.dispatcher.note(_UNCAPPED)
    post = Post(target, call.route._replace(address=target.url), "chat", request, (), False)
    with Queue() as queue, gateway.heeding_stop():
        sent = await gateway.dispatcher.send(post, queue.waits)
    usage.retries = sent.retries
    if sent.retried:
        call.step.attributes["retried"] = sent.retried
    if sent.error:
        raise ModelError(gateway.masker.text(sent.error))
    return sent.reply
