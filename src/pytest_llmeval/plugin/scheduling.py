"""Under pytest-xdist, each worker gets its eval cases at once, so that it can overlap them."""

from typing import Any

from xdist.scheduler import LoadScheduling

from pytest_llmeval.plugin.entry import SESSION
from pytest_llmeval.plugin.workers import read_shares


class EvalScheduling(LoadScheduling):  # type: ignore[misc]
    """xdist's default scheduler, unchanged for every test that is not an eval."""

    _dealt = False

    def _send_tests(self, node: Any, num: int) -> None:
        if not self._dealt and SESSION in self.config.stash:
            self._dealt = True
            shares, _ = read_shares(self.config.stash[SESSION].log)
            for worker in self.nodes:
                if share := shares.get(worker.gateway.id):
                    self.node2pending[worker].extend(share)
                    worker.send_runtest_some(share)
            dealt = {index for pending in self.node2pending.values() for index in pending}
            self.pending[:] = [index for index in self.pending if index not in dealt]
        super()._send_tests(node, num)
