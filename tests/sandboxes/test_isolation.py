"""What a sandbox promises, on each real back end. Every trial is small, and would end even without its limit."""

import asyncio
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from eval_protocol.exceptions import ConfigurationError, UnavailableError
from eval_protocol.sandboxes import ContainerEngine, Sandbox
from eval_protocol.sandboxes._container_engine import OWNER_LABEL, owner
from tests.environments.support import until
from tests.sandboxes.images import BUSYBOX, IMAGE, podman


def unique_sleep():
    return f"sleep 60.{int.from_bytes(os.urandom(4))}"


def is_running(command):
    return any(process.info["cmdline"] == command.split() for process in psutil.process_iter(["cmdline"]))


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


async def test_a_file_a_variable_and_a_server_outside_are_out_of_reach(sandbox, tmp_path, monkeypatch, port):
    (tmp_path / "mine").write_text("sesame")
    for name in ("MY_KEY", "http_proxy"):
        monkeypatch.setenv(name, "http://sesame@127.0.0.1:9")
    trials = [f"cat {tmp_path}/mine", "env | grep sesame", f"true </dev/tcp/127.0.0.1/{port}"]
    assert [subprocess.run(["bash", "-c", trial], capture_output=True).returncode for trial in trials] == [0, 0, 0]

    async with sandbox() as world:
        assert [(await world.exec(trial)).returncode for trial in trials] == [1, 1, 1]
        assert (await world.exec("grep -l sesame /proc/[0-9]*/environ")).stdout == ""


async def test_what_is_asked_for_is_let_in_and_a_mount_stays_read_only(sandbox, tmp_path):
    (tmp_path / "mine").write_text("sesame")
    (tmp_path / "mine").chmod(0o666)
    files = {"a/b.txt": "it's\n", "/tmp/run": "#!/bin/sh\necho ran", "copy": tmp_path}
    async with sandbox(mounts={"/shown/mine": tmp_path / "mine"}, env={"A": "x\n'y'"}, files=files) as world:
        done = await world.exec(
            '/tmp/run; cat a/b.txt copy/mine /shown/mine; echo "$A" >/dev/stdout; echo >/shown/mine'
        )
    assert (done.stdout, "Read-only" in done.stderr) == ("ran\nit's\nsesamesesamex\n'y'\n", True)


async def test_the_network_can_be_allowed(port):
    async with Sandbox(network=True) as world:
        assert (await world.exec(f"true </dev/tcp/127.0.0.1/{port}")).returncode == 0


async def test_episodes_share_nothing(sandbox):
    sleep = unique_sleep()
    serve = """perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:7000", Listen => 5);
        fork or close(STDOUT), close(STDERR), sleep 60'"""
    look = f"""cat a /tmp/a /dev/shm/a; true </dev/tcp/127.0.0.1/7000 && echo port
        for p in /proc/[0-9]*; do tr '\\0' ' ' <$p/cmdline; done | grep -o '{sleep}'"""
    async with sandbox() as other:
        async with sandbox() as one:
            await one.exec(f"echo file | tee a /tmp/a /dev/shm/a; {serve}; {sleep} >/dev/null 2>&1 &")
            await until(lambda: is_running(sleep))
            assert (await one.exec(look)).stdout.startswith(f"file\nfile\nfile\nport\n{sleep}")
            assert (await other.exec(look.replace(sleep, sleep.replace(".", "[.]")))).stdout == ""
        assert not is_running(sleep)


async def test_the_time_limit_stops_a_command_and_its_children_only(sandbox):
    earlier, child = unique_sleep(), unique_sleep()
    async with sandbox() as world:
        await world.exec(f"{earlier} >/dev/null 2>&1 &")
        done = await world.exec(f"echo so far; {child} & wait", timeout=0.3)
        assert (done.stdout, done.returncode, done.timed_out) == ("so far\n", 124, True)
        await until(lambda: not is_running(child))
        assert is_running(earlier)


@pytest.mark.real
async def test_memory_processes_and_disk_are_limited(sandbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with sandbox(memory_mb=40, processes=20, disk_mb=2) as world:
        filling = [await world.exec(f"perl -e '$text = q(x); $text x= {size}e6'") for size in (10, 80)]
        assert [done.returncode == 0 for done in filling] == [True, False]

        forks = "perl -e 'for (1..40) { defined($child = fork) or last; $child or sleep(1), exit; $n++ } print $n'"
        assert 10 < int((await world.exec(forks + "; sleep 1.1")).stdout) < 20

        for folder in (".", "/tmp", "/dev/shm"):
            done = await world.exec(f"cd {folder}; for n in 1 2 3; do head -c 1M /dev/zero >$n; done; cat ? | wc -c")
            assert ("No space" in done.stderr, int(done.stdout) <= 2 * 2**20) == (True, True)
        assert (await world.exec("touch /a || touch /usr/a || touch /var/tmp/a")).returncode == 1
    assert list(tmp_path.iterdir()) == [], "Running out of memory left a file in the user's folder."


async def test_output_keeps_its_start_and_its_end(sandbox):
    async with sandbox(output_kb=1) as world:
        done = await world.exec("seq 100000")
    assert (done.stdout[:4], done.stdout[-7:], done.truncated) == ("1\n2\n", "100000\n", True)
    assert len(done.stdout) < 1100
    assert "[587,871 bytes left out]" in done.stdout


@pytest.mark.real
async def test_endless_output_is_stopped():
    async with Sandbox() as world:
        assert "Stopped for printing" in (await world.exec("yes | head -c 80M; sleep 20")).stderr


@pytest.mark.real
async def test_a_writable_image_limits_each_file_and_says_so(containers):
    for image in (IMAGE, BUSYBOX):
        with pytest.warns(UserWarning, match="each file and not their sum"):
            sandbox = Sandbox("podman", image=image, writable=True, disk_mb=2)
        async with sandbox as world:
            assert (await world.exec("head -c 3000000 /dev/zero >/a; wc -c </a")).stdout == f"{2 * 2**20}\n"


async def test_files_and_long_commands_arrive_whole(sandbox):
    data, name = os.urandom(2**20), "-a 'b'/$(c)"
    async with sandbox() as world:
        await world.write(name, data)
        assert await world.read_bytes(name) == data
        assert (await world.exec(f"wc -c <<'END'\n{'é' * 70_000}\nEND")).stdout == "140001\n"
        with pytest.raises(FileNotFoundError):
            await world.read("nothing")
        with pytest.raises(OSError, match="Read-only"):
            await world.write("/usr/a", "")


async def test_a_command_cannot_end_its_sandbox_and_any_status_is_a_result(sandbox):
    async with sandbox() as world:
        await world.exec("kill -9 -1; kill -9 1; kill -INT 1; kill -TERM 1")
        assert [(await world.exec(line)).returncode for line in ("exit 125", "kill -9 $$", "if")] == [125, 137, 2]


async def test_a_sandbox_that_dies_is_no_result(sandbox):
    sleep = unique_sleep()
    async with sandbox() as world:
        running = asyncio.create_task(world.exec(sleep))
        await until(lambda: is_running(sleep))
        if world.backend == "podman":
            podman("kill", world._running.container)
        else:
            signal.pidfd_send_signal(world._running._first, signal.SIGKILL)
        for attempt in (running, world.exec("true")):
            with pytest.raises(UnavailableError, match="died"):
                await attempt


@pytest.mark.real
@pytest.mark.parametrize("seconds", [0.005, 0.2, 1.5])
async def test_cancelling_at_any_moment_leaves_nothing(sandbox, seconds):
    sleep, before = unique_sleep(), set(psutil.Process().children())

    async def episode():
        async with sandbox() as world:
            await world.exec(sleep)

    task = asyncio.create_task(episode())
    await asyncio.sleep(seconds)
    task.cancel()
    await asyncio.wait([task])
    await until(lambda: not is_running(sleep) and set(psutil.Process().children()) <= before)


@pytest.mark.real
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
async def test_ctrl_c_and_a_kill_leave_nothing(sandbox, how):
    sleep, pattern = unique_sleep(), sandbox()
    program = f"""import asyncio, signal
from eval_protocol.sandboxes import Sandbox
async def main():
    async with Sandbox({pattern.backend!r}, image={pattern.image!r}) as world:
        await world.exec({sleep!r})
signal.signal(signal.SIGINT, signal.default_int_handler)
asyncio.run(main())"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as run:
        await until(lambda: is_running(sleep))
        run.send_signal(how)
    await until(lambda: not is_running(sleep))
    await until(lambda: pattern.backend == "bubblewrap" or not podman("ps", "--all", "--quiet"))


@pytest.mark.real
def test_the_next_run_clears_only_what_is_ours_and_whose_owner_is_dead(containers, monkeypatch):
    with subprocess.Popen(["sleep", "60"]) as process:
        dead = owner(process.pid)
        process.kill()
    labels = {
        "eval-protocol-dead": f"{OWNER_LABEL}={dead}",
        "eval-protocol-id-taken": f"{OWNER_LABEL}={owner(os.getpid())}0",
        "eval-protocol-alive": f"{OWNER_LABEL}={owner(os.getpid())}",
        "eval-protocol-elsewhere": f"{OWNER_LABEL}=other-{dead}",
        "eval-protocol-unlabelled": "other=label",
        "theirs": f"{OWNER_LABEL}={dead}",
    }
    for name, label in labels.items():
        podman("create", "--name", name, "--label", label, BUSYBOX, "true")
    podman("commit", "eval-protocol-dead", "eval-protocol-copy")
    monkeypatch.setattr(ContainerEngine, "_swept", set())

    ContainerEngine("podman").prepare()

    left = podman("ps", "--all", "--format", "{{.Names}}").split()
    podman("rm", *left)
    assert sorted(left) == list(labels)[2:]


@pytest.mark.real
@pytest.mark.skipif(os.geteuid() != 0, reason="Every other test has shown it.")
def test_bubblewrap_works_for_an_ordinary_user():
    program = """import asyncio, concurrent.futures.thread, ctypes, os
from eval_protocol.sandboxes import Sandbox
os.setgroups([]), os.setgid(65534), os.setuid(65534), ctypes.CDLL(None).prctl(4, 1)  # As if it had started as one.
async def main():
    async with Sandbox(processes=20, files={"a": "file"}) as world:
        forks = "perl -e 'for (1..40) { defined($c = fork) or last; $c or sleep(1), exit; $n++ } print $n < 20'"
        await world.exec("kill -9 -1; kill -9 1; kill -INT 1")
        print((await world.exec(f"cat a; grep CapEff /proc/self/status; {forks}")).stdout)
asyncio.run(main())"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"fileCapEff:\t{'0' * 16}\n1\n"


@pytest.mark.parametrize("backend", ["bubblewrap", "podman", "docker"])
async def test_a_missing_back_end_is_named_and_nothing_runs_here(backend, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ConfigurationError, match=f"(?s){backend}.*Install"):
        await Sandbox(backend, image=None if backend == "bubblewrap" else IMAGE).__aenter__()


@pytest.mark.real
async def test_a_missing_image_stops_the_run(containers):
    with pytest.raises(ConfigurationError, match="localhost/absent"):
        await Sandbox("podman", image="localhost/absent").__aenter__()


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"backend": "host"}, "no sandbox backend 'host'"),
        ({"image": "python"}, "bubblewrap cannot honour image"),
        ({"cpus": 1}, "bubblewrap cannot honour cpus"),
        ({"memory_mb": 0}, "memory_mb is 0"),
        ({"processes": 1.5}, "whole number"),
        ({"workdir": "app"}, "full path"),
        ({"env": {"A B": "c"}}, "'A B'"),
        ({"mounts": "/data"}, "takes a list"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, text):
    with pytest.raises(ConfigurationError, match=text):
        Sandbox(**settings)
