"""Real processes: signals, kills, locks, several devices and several hosts."""

import itertools
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, TINY, TINY_FLAGS, free_port, rows_in, start, strict_json, wait_for

from phantom_market import load_policy
from phantom_market.cli import main
from phantom_market.shop.policy_files import read_policy_file

pytestmark = pytest.mark.process
LOG = Path("runs/r.json")
RUN = ["train", *TINY_FLAGS, "--algo", "tally:Tally", "--tag", "r", "--resume"]
# Dies in the middle of its nth write, with half of the bytes on disk.
KILLED_WHILE_WRITING = """
import os, signal, sys
from phantom_market.cli.main import run_as_program
left, fsync = int(sys.argv[1]), os.fsync
def dying(descriptor):
    global left
    if (left := left - 1) == 0:
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    fsync(descriptor)
os.fsync = dying
run_as_program(sys.argv[2:])
"""


def killed_while_writing(nth, *words):
    done = subprocess.run(
        [sys.executable, "-c", KILLED_WHILE_WRITING, str(nth), *words], capture_output=True, text=True
    )
    assert done.returncode == -signal.SIGKILL, done.stderr


def assert_goes_on_from(earlier):
    rows = rows_in(LOG)
    assert rows[: len(earlier)] == earlier
    assert all(a["step"] < b["step"] and a["t"] < b["t"] for a, b in itertools.pairwise(rows))
    return rows


def test_a_run_survives_every_kind_of_stop(capsys):
    words, rows = [*RUN, "--steps", "51200", "--num_evals", "20", "--n_markets", "1000"], []

    process = start(*words)
    wait_for(LOG.exists, process)  # It is compiling now.
    assert (main(words), "Another process is writing the run 'r'" in capsys.readouterr().err) == (2, True)
    process.terminate()
    assert "--resume" in process.communicate()[0]
    assert (process.returncode, strict_json(LOG)["status"]) == (143, "interrupted")

    for number, status in [(signal.SIGINT, 130), (signal.SIGKILL, -9), (signal.SIGTERM, 143)]:
        process = start(*words)
        wait_for(lambda rows=rows: len(rows_in(LOG)) > len(rows), process)
        process.send_signal(number)
        output = process.communicate()[0]
        assert (process.returncode, strict_json(LOG)["status"]) == (status, "running" if status < 0 else "interrupted")
        rows = assert_goes_on_from(rows)
        assert load_policy("runs/r.pkl", algo="tally:Tally")
    resume = shlex.split(output.splitlines()[-1])[1:]

    killed_while_writing(2, *words)
    assert list(Path("runs").rglob("*.partial"))
    rows = assert_goes_on_from(rows)

    assert main(resume) == 0
    assert_goes_on_from(rows)
    final = strict_json(LOG)["final"]
    assert (final["steps"], final["markets_seen"]) == (51_200, 1000)
    assert read_policy_file("runs/r.pkl")["params"]["rounds"] == 51_200 // 128
    assert not list(Path("runs").rglob("*.partial"))


def test_a_second_ctrl_c_quits_at_once_even_inside_a_long_call():
    code = """
import ctypes, signal
from phantom_market.common.signals import catching_signals
from phantom_market.common.signals import watch_signals
watch_signals()
with catching_signals():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    print(flush=True)
    ctypes.CDLL(None).sleep(600)
"""
    process = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130


def test_a_signal_does_not_wait_for_the_compiler():
    code = """
import jax, jax.numpy as jnp
from phantom_market.common.exits import end_process
from phantom_market.common.exits import exit_status
def slow(x):
    for i in range(3000):
        x = jnp.sort(x * i)
    return x
lowered = jax.jit(slow).lower(jnp.ones(9))
end_process(exit_status(lambda: print(flush=True) or lowered.compile()))
"""
    process = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)
    process.stdout.readline()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    process.terminate()
    assert process.wait(100) == 143


ON_TWO_DEVICES = f"""
import os, shutil, phantom_market as pm
from phantom_market.market.runtime.programs import keeping_programs
fsync, writes = os.fsync, []
def copying(descriptor):  # What a kill in the middle of this write would leave.
    writes.append(descriptor)
    if len(writes) == 6:
        shutil.copytree("whole", "runs", dirs_exist_ok=True)
        shutil.copy(f"whole/{{algo}}.json", f"{{algo}}_before.json")
    fsync(descriptor)
os.fsync = copying
with keeping_programs():
    for algo in ("a2c", "dqn", "qtable"):
        writes.clear()
        pm.train(**{TINY}, algo=algo, tag=algo, num_evals=4, steps=10240, out="whole")
        pm.train(tag=algo, resume=True)
        shutil.rmtree("whole")
    pm.train(**{TINY}, algo="tally:Unaveraged", tag="apart", steps=5120)
"""


def test_on_two_devices_each_learner_resumes_after_a_kill_and_one_that_does_not_average_fails():
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    done = subprocess.run([sys.executable, "-c", ON_TWO_DEVICES], env=env, capture_output=True, text=True)
    assert "RunFailed: The devices' weights differ at step 2,560" in done.stderr, done.stderr
    assert strict_json("runs/apart.json")["status"] == "failed"
    for algo in ("a2c", "dqn", "qtable"):
        earlier, run = rows_in(f"{algo}_before.json"), strict_json(f"runs/{algo}.json")
        assert (run["log"][: len(earlier)], len(run["log"])) == (earlier, 4)
        assert (run["config"]["devices"], run["final"]["steps"]) == (2, 10_240)
        assert 10_240 > run["resumes"][0]["step"] >= earlier[-1]["step"]


def test_two_devices_train_on_different_markets():
    # In the length of one episode, each environment sees two markets, but the 14 that start at its beginning.
    words = [*TINY_FLAGS, "--tag", "r", "--n_markets", "1000", "--steps", "2560"]
    done = subprocess.run(
        [sys.executable, ROOT / "train.py", *words],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "2 CPU devices" in done.stdout
    assert "warp" not in done.stdout + done.stderr
    assert strict_json(LOG)["final"]["markets_seen"] == 2 * 128 - 14


def hosts(*words, folders=(".", "second")):
    address = f"127.0.0.1:{free_port()}"
    Path("second").mkdir(exist_ok=True)
    return [
        start(*RUN, *words, "--coordinator", address, "--num_processes", 2, "--process_id", i, cwd=folder)
        for i, folder in enumerate(folders)
    ]


def statuses(processes):
    try:
        outputs = [process.communicate(timeout=200)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    print(*outputs, sep="\n")
    return [process.returncode for process in processes]


def test_two_hosts_stop_fail_and_finish_together():
    words = ["--steps", "51200", "--num_evals", "20", "--n_markets", "1000"]
    pair = hosts(*words)
    wait_for(lambda: rows_in(LOG), pair[0])
    pair[1].terminate()
    assert statuses(pair) == [143, 143]
    rows = assert_goes_on_from([])

    pair = hosts(*words)
    wait_for(lambda: len(rows_in(LOG)) > len(rows), pair[0])
    pair[1].kill()
    assert statuses(pair) == [1, -9]
    assert strict_json(LOG)["status"] == "failed"

    # The files are now on the second process's host. The two compare their weights after every epoch.
    assert statuses(hosts(*words, folders=("second", "."))) == [0, 0]
    assert_goes_on_from(rows)
    assert strict_json(LOG)["final"]["markets_seen"] == 1000  # Each host has only half of them.
    record = read_policy_file("runs/r.pkl")
    assert (len(record["learner"]["cursors"]), record["params"]["rounds"]) == (2, 51_200 // 128)
    assert not list(Path("second").iterdir())


def test_a_thread_saves_the_run_when_an_epoch_outlasts_a_signal():
    code = """
import ctypes, signal
from phantom_market.common import signals
signals._PATIENCE_SECONDS = 0.1
signals.watch_signals()
with signals.catching_signals() as stop:
    stop.rescue = lambda: "saved by the thread"
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    print(flush=True)
    ctypes.CDLL(None).sleep(600)
"""
    process = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    process.stdout.readline()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.terminate()
    assert (process.communicate(timeout=60)[1].strip(), process.returncode) == ("saved by the thread", 143)
