"""A port inside a sandbox that leads to one Unix socket outside, for an agent that has no other network."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.sandboxes._backend import Outcome

SOCKET_INSIDE = "/run/eval-protocol.sock"
# In Perl, since Debian's and Ubuntu's smallest images have no other language. A child for each direction.
_PROGRAM = """
use IO::Socket::INET; use IO::Socket::UNIX;
$0 = "endpoint"; $| = 1; $SIG{CHLD} = "IGNORE";
$door = IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 128) or die "$@";
print $door->sockport, "\\n";
while (1) {
  $from = $door->accept or next;
  unless (fork // 1) {
    $to = IO::Socket::UNIX->new(Peer => $ARGV[0]) or exit;
    setsockopt $from, 6, 1, 1;
    ($from, $to) = ($to, $from) if fork // exit;
    print { $to } $data or last while sysread $from, $data, 65536;
    shutdown $to, 1;
    exit;
  }
  close $from;
}
"""


async def start_relay(
    run: Callable[[str, Callable[[bytes], None]], Awaitable[Outcome]],
) -> tuple[int, asyncio.Task[Outcome]]:
    """The port, and a task to cancel."""
    port: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

    async def relay() -> Outcome:
        command = f"LC_ALL=C exec perl -e {shlex.quote(_PROGRAM)} {SOCKET_INSIDE}"
        return await run(command, lambda said: None if port.done() else port.set_result(said))

    running = asyncio.create_task(relay())
    try:
        await asyncio.wait([port, running], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
    except BaseException:
        running.cancel()
        raise
    if not port.done():
        cause = running.result().stderr.decode(errors="replace").strip()
        raise ConfigurationError(
            f"An agent's sandbox needs perl, to pass its requests on. Add it to the image. {cause}"
        )
    return int(port.result()), running
