"""The conversations of one role as a tree of messages, which tells what a new call shares with earlier ones."""

from collections.abc import Sequence

from eval_protocol.models import Message, is_sent_as


class Node:
    """A message, in the place that it has in at least one call."""

    __slots__ = ("asked", "children", "continues", "depth", "holder", "message")

    def __init__(self, message: Message | None = None, depth: int = 0, holder: int | None = None) -> None:
        self.message = message
        self.depth = depth
        self.holder = holder
        """The first call that had it."""
        self.continues: int | None = None
        """The call whose reply is the last one up to here."""
        self.asked: list[tuple[int, Message]] = []
        """The calls whose request ended here, with their replies."""
        self.children: dict[object, list[Node]] = {}

    def follow(self, messages: Sequence[Message]) -> "Node":
        """The deepest node that these next messages lead to."""
        node = self
        for message in messages:
            for child in node.children.get(_key(message), ()):
                if child.message is not None and is_sent_as(message, child.message):
                    node = child
                    break
            else:
                break
        return node

    def grow(self, messages: Sequence[Message], reply: Message, call: int) -> int | None:
        """Add what is new in a call, and give the call whose conversation it continues."""
        node = self
        for message in messages:
            node = node._add(message, call)
        answer = node.follow([reply])
        (node._add(reply, call) if answer is node else answer).continues = call
        node.asked.append((call, reply))
        return node.continues

    def _add(self, message: Message, call: int) -> "Node":
        child = Node(message, self.depth + 1, call)
        # Agents send a reply back in their own form, often without its reasoning.
        echoed = (index for index, reply in reversed(self.asked) if _says_the_same(message, reply))
        child.continues = next(echoed, self.continues) if self.asked else self.continues
        self.children.setdefault(_key(message), []).append(child)
        return child


def _key(message: Message) -> object:
    content = message.content
    return content if isinstance(content, str) else len(content or ())


def _says_the_same(message: Message, reply: Message) -> bool:
    ids = [[call.id for call in one.tool_calls or ()] for one in (message, reply)]
    return message.role == reply.role and ids[0] == ids[1] and message.answer.strip() == reply.answer.strip()
