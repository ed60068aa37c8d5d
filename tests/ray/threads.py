"""Threads in place of Ray's processes. The driver, the hub, the workers and the pickling are the real ones."""

import asyncio
import threading
from concurrent.futures import Future

from eval_protocol._engine._loops import rollout_loop
from eval_protocol.runner._ray._mail import Hub, LostError
from eval_protocol.runner._ray._worker import Session


class Mortal:
    def __init__(self, answer):
        self._answer = answer
        self._dead = asyncio.Event()

    async def call(self, method, *arguments):
        reply, death = asyncio.ensure_future(self._answer(method, *arguments)), asyncio.ensure_future(self._dead.wait())
        try:
            await asyncio.wait([reply, death], return_when=asyncio.FIRST_COMPLETED)
            if self._dead.is_set():
                raise LostError("It was killed.")
            return reply.result()
        finally:
            reply.cancel()
            death.cancel()

    def kill(self):
        rollout_loop().call_soon_threadsafe(self._dead.set)


class ThreadWorker(Mortal):
    def __init__(self, placed):
        super().__init__(self._serve)
        self._placed = placed
        self._link = None

    async def _serve(self, method, hub, name, surroundings, work):
        if not self._placed:
            await asyncio.Event().wait()
        self._link, ended = Mortal(hub.call), Future()
        ended.set_running_or_notify_cancel()
        session = Session(self._link, name)
        thread = threading.Thread(target=lambda: ended.set_result(session.serve(surroundings, work)), daemon=True)
        thread.worker = self
        thread.start()
        return await asyncio.wrap_future(ended)

    def kill(self):
        super().kill()
        if self._link:
            self._link.kill()


class ThreadCluster:
    def __init__(self):
        self.places = 1000
        self.hubs, self.workers = [], []

    def room(self):
        return 2

    def shortage(self):
        return "a worker needs 1 CPU, and 0 of 0 are free"

    def has_working_dir(self):
        return False

    def start_hub(self):
        hub = Hub()
        self.hubs.append(Mortal(lambda method, *arguments: getattr(hub, method)(*arguments)))
        return self.hubs[-1]

    def start_worker(self):
        self.workers.append(ThreadWorker(placed=len(self.workers) < self.places))
        return self.workers[-1]
