"""Which sequences run together: as many as memory holds, in batches of like length."""

import itertools
import math
from collections import deque
from collections.abc import Iterable

from eval_protocol.exceptions import ResourceExhaustedError
from eval_protocol.policies._local.batch import Batch, Network
from eval_protocol.policies._local.memory import is_out_of_memory
from eval_protocol.policies._local.prefixes import Prefixes
from eval_protocol.policies._local.sequence import Sequence

_PROMPT_TOKENS_AT_ONCE = 2048
_HEADROOM_TOKENS = 128
# Choosing a token holds this many copies of the logits, in float32.
_LOGIT_COPIES = 4
# Padding that costs less than another pass through the model would.
_FREE_CACHE_PADDING, _FREE_PROMPT_PADDING = 2048, 128


class Scheduler:
    def __init__(self, network: Network, vocabulary_size: int, max_batch_size: int, room: float) -> None:
        self._network = network
        self._row_bytes = 4 * _LOGIT_COPIES * vocabulary_size
        self._most_rows = max_batch_size
        self._room = room
        # Batches that cannot merge would stay as small as they began.
        self._prompt_tokens = _PROMPT_TOKENS_AT_ONCE if network.is_plain else math.inf
        self._waiting: deque[Sequence] = deque()
        self._joining: list[Sequence] = []
        self._batches: list[Batch] = []
        self._prefixes = Prefixes()
        self._most_at_once = 0

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._batches)

    def add(self, sequence: Sequence) -> None:
        self._waiting.append(sequence)
        self._most_at_once = max(self._most_at_once, len(self._waiting) + self._rows)

    def clear(self) -> None:
        self._waiting.clear()
        self._joining, self._batches = [], []

    def forget(self) -> None:
        self._prefixes = Prefixes()

    def step(self) -> None:
        """Read the prompts of those that can join, or else give everyone a token."""
        try:
            self._let_go()
            if joining := self._take_joining():
                self._batches.append(Batch(self._network, joining, self._prefixes))
                self._joining = []
            else:
                self._merge()
                self._stay_in_room()
                for batch in self._batches:
                    batch.step()
            for batch in self._batches:
                batch.remember_finished(self._prefixes)
            self._prefixes.keep(2 * self._most_at_once, self._room / 2)
            self._let_go()
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            self._begin_again()

    @property
    def _rows(self) -> int:
        return sum(len(batch.sequences) for batch in self._batches)

    def _let_go(self) -> None:
        for batch in self._batches:
            batch.keep([row for row, sequence in enumerate(batch.sequences) if not sequence.ended])
        self._batches = [batch for batch in self._batches if batch.sequences]

    def _bytes(self, sequences: Iterable[Sequence], headroom: int = _HEADROOM_TOKENS) -> float:
        """With half as much again for padding, which `_alike` keeps to that."""
        tokens = (len(sequence.context) + min(sequence.tokens_left, headroom) for sequence in sequences)
        return sum(1.5 * count * self._network.token_bytes + self._row_bytes for count in tokens)

    def _running(self) -> list[Sequence]:
        return [sequence for batch in self._batches for sequence in batch.sequences]

    def _take_joining(self) -> list[Sequence]:
        while self._waiting and self._waiting[0].abandoned:
            self._waiting.popleft()
        if not self._waiting or any(b.has_images or (b.has_stepped and not b.can_merge) for b in self._batches):
            return []
        if self._waiting[0].request.image_inputs:
            self._joining = [] if self._batches else [self._waiting.popleft()]
        elif candidates := self._with_room():
            self._joining = self._like_the_first(candidates)
            chosen = set(self._joining)
            self._waiting = deque(sequence for sequence in self._waiting if sequence not in chosen)
        return self._joining

    def _with_room(self) -> list[Sequence]:
        """Those at the head of the queue that fit. One always does, when nothing else runs."""
        if (rows := self._most_rows - self._rows) <= 0:
            return []
        left, fitting = self._room - self._bytes(self._running()), list[Sequence]()
        for sequence in itertools.islice((waiting for waiting in self._waiting if not waiting.abandoned), rows):
            left -= self._bytes([sequence])
            if sequence.request.image_inputs or (left < 0 and (fitting or self._batches)):
                break
            fitting.append(sequence)
        return fitting

    def _like_the_first(self, candidates: list[Sequence]) -> list[Sequence]:
        chosen: list[Sequence] = []
        lengths: list[int] = []
        unread: dict[tuple[int, ...], int] = {}
        for sequence in candidates:
            ids = sequence.context
            if chosen and not _alike([*lengths, len(ids)], _FREE_CACHE_PADDING):
                continue
            if (key := tuple(ids)) not in unread:
                counts = [*unread.values(), len(ids) - self._prefixes.find(ids)[1]]
                too_many = len(counts) * max(counts) > self._prompt_tokens
                if chosen and (too_many or (self._network.is_plain and not _alike(counts, _FREE_PROMPT_PADDING))):
                    continue
                unread[key] = counts[-1]
            chosen.append(sequence)
            lengths.append(len(ids))
        return chosen

    def _merge(self) -> None:
        apart: list[Batch] = []
        while self._batches[len(apart) :]:
            batch = self._batches[len(apart)]
            host = next((other for other in apart if _can_merge(other, batch)), None)
            if host is None:
                apart.append(batch)
            else:
                host.merge(batch)
                self._batches.remove(batch)

    def _stay_in_room(self) -> None:
        """Replies have grown longer than there was room for. Some wait, and will read again what they have."""
        while self._room < math.inf and self._rows > 1 and self._bytes(self._running(), 0) > self._room:
            batch = self._batches[-1]
            self._waiting.appendleft(batch.sequences[-1])
            batch.keep(list(range(len(batch.sequences) - 1)))
            self._batches = [batch for batch in self._batches if batch.sequences]

    def _begin_again(self) -> None:
        """After running out of memory, with half as much. Nobody loses a token, and only one who was alone fails."""
        held = [sequence for sequence in dict.fromkeys([*self._running(), *self._joining]) if not sequence.ended]
        if len(held) > 1:
            self._room = self._bytes(held) / 2
            if len(self._joining) > 1:
                self._prompt_tokens = min(self._prompt_tokens, sum(len(one.context) for one in self._joining)) / 2
        elif held and (not self._prefixes or held[0].request.image_inputs):
            held[0].error = ResourceExhaustedError(
                f"The model ran out of memory on a single sequence of {len(held[0].context):,} tokens. Use a shorter "
                'prompt, a lower max_tokens, dtype="bfloat16" or a smaller model.',
                permanent=True,
            )
        self._joining, self._batches = [], []
        self.forget()
        self._waiting.extendleft(sequence for sequence in reversed(held) if not sequence.ended)


def _alike(lengths: list[int], free_padding: int) -> bool:
    real = sum(lengths)
    return len(lengths) * max(lengths) - real <= max(real / 2, free_padding)


def _can_merge(a: Batch, b: Batch) -> bool:
    lengths = [len(sequence.context) for sequence in (*a.sequences, *b.sequences)]
    return a.can_merge and b.can_merge and _alike(lengths, _FREE_CACHE_PADDING)
