"""A real Ray of two nodes, on loopback."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import psutil
import pytest
from helpers import TINY_FLAGS, free_port, in_process, phantom, rows_in, start, strict_json, wait_for

import phantom_market as pm
from phantom_market.cli import main
from phantom_market.lab.cluster.jobs import _reason
from phantom_market.lab.cluster.submission import read_env_file
from phantom_market.lab.execution.ray_connection import _connect, places
from phantom_market.shop.policy_files import read_policy_file

pytestmark = pytest.mark.xdist_group("ray")
QUICK = [*TINY_FLAGS, "--algo", "qtable", "--num_evals", "4", "--steps", "10240"]
SECRET = "hunter2-$(touch pwned)-$HOME-${UNSET}"
# `ray start` refuses a second node once Ray is held to loopback, so this uses Ray's own test cluster.
TWO_NODES = """
import os, sys
from ray.cluster_utils import Cluster
cluster, node = Cluster(), dict(num_cpus=1, node_ip_address="127.0.0.1", dashboard_agent_listen_port=0)
head = dict(gcs_server_port=int(sys.argv[1]), dashboard_port=int(sys.argv[2]), temp_dir=os.path.abspath("t"))
head["ray_client_server_port"] = int(sys.argv[3])
cluster.add_node(**node, **head, include_dashboard=True, dashboard_host="127.0.0.1")
cluster.add_node(**node, temp_dir=os.path.abspath("u"))  # Or each would clear the other's copy of a job.
open("ready", "w").close()
sys.stdin.read()
"""


def marked(mark):
    """The processes that descend from one started with PHANTOM_TEST_MARK=mark."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("PHANTOM_TEST_MARK") == mark:
                found.append(process)
    return found


def workers(mark):
    found = []
    for process in marked(mark):
        with contextlib.suppress(psutil.Error):
            if "phantom_market.lab.execution.worker" in process.cmdline():
                found.append(process)
    return found


@pytest.fixture(scope="module")
def token():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        yield


@pytest.fixture(scope="module")
def cluster(token):
    home = Path(tempfile.mkdtemp(prefix="ray"))
    (home / "ray_bootstrap_config.yaml").write_text(
        "provider: {type: local}\n"
    )  # Or the head asks cloud metadata addresses.
    (home / "ray").mkdir()  # Ray's test cluster notes its address in $RAY_TMPDIR/ray, and does not make that folder.
    programs, ports = Path(sys.executable).parent, [str(free_port()) for _ in range(3)]
    env = os.environ | {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "PATH": f"{programs}:{os.environ['PATH']}",
        "PHANTOM_TEST_MARK": home.name,
        "SPT_NOENV": "1",
    }
    nodes = subprocess.Popen([sys.executable, "-c", TWO_NODES, *ports], env=env, cwd=home, stdin=subprocess.PIPE)
    try:
        wait_for((home / "ready").exists, nodes)
        gcs, dashboard, client = (f"127.0.0.1:{port}" for port in ports)
        yield {"gcs": gcs, "jobs": ["--address", f"http://{dashboard}"], "client": f"ray://{client}", "mark": home.name}
    finally:
        for process in marked(home.name):
            with contextlib.suppress(psutil.Error):
                process.kill()
        nodes.communicate()
        shutil.rmtree(home, ignore_errors=True)


@pytest.mark.process
def test_a_private_ray_keeps_its_worker_gives_the_local_scores_and_leaves_nothing_behind(tmp_path):
    words = ["sweep", *QUICK, "--n_markets", 3, "--seeds", ",".join(map(str, range(30))), "--out", "ray"]
    env = os.environ | {"PHANTOM_TEST_MARK": tmp_path.name, "SPT_NOENV": "1"}
    process = start(*words, "--executor", "ray", "--max_parallel", 1, env=env, start_new_session=True)
    first = wait_for(lambda: workers(tmp_path.name), process)
    wait_for(lambda: rows_in("ray/scaling_n3_s2.json"), process)
    assert workers(tmp_path.name) == first
    listening = [
        c.laddr.ip for p in marked(tmp_path.name) if p.is_running() for c in p.net_connections() if c.status == "LISTEN"
    ]
    os.killpg(process.pid, signal.SIGINT)
    output = process.communicate()[0]
    assert process.returncode == 130, output
    assert "fork" not in output
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    wait_for(lambda: not marked(tmp_path.name), seconds=30)
    assert main(["train", *QUICK, "--n_markets", "3", "--seed", "1", "--tag", "here"]) == 0
    assert strict_json("ray/scaling_n3_s1.json")["final"] == strict_json("runs/here.json")["final"]


@pytest.mark.process
def test_a_killed_worker_goes_on_from_its_checkpoint(cluster):
    Path("near.py").write_text(
        "import phantom_market as pm\nclass Near(pm.Part):\n    first_prices = lambda s, m, p: m.valuation\n"
    )
    Path("m.csv").write_text("valuation\n40\n50\n")
    words = [
        "sweep",
        *QUICK,
        "--steps",
        "51200",
        "--num_evals",
        20,
        "--markets",
        "m.csv",
        "--parts",
        "near:Near",
        "--n_markets",
        2,
        "--seeds",
        0,
    ]
    process = start(*words, "--executor", "ray", "--address", cluster["gcs"])
    earlier = wait_for(lambda: rows_in("runs/scaling_n2_s0.json"), process)
    workers(cluster["mark"])[0].parent().kill()  # Ray's own worker, not just the run under it.
    output = process.communicate()[0]
    assert process.returncode == 0, output
    run = strict_json("runs/scaling_n2_s0.json")
    assert run["resumes"][0]["step"] >= earlier[-1]["step"]
    assert (run["log"][: len(earlier)], run["config"]["markets"]) == (earlier, "m.csv")


@pytest.mark.process
def test_a_job_runs_once_on_each_node_with_its_files_and_its_secrets(cluster, capsys):
    name = "my 'markets' $(touch pwned).csv"
    Path(name).write_text("valuation\n40\n50\n")
    Path(".env").write_text(f"export SHOP_TOKEN='{SECRET}'\nUNSET=\n")
    flags = [*cluster["jobs"], "--no_install", "--submission_id", "each", "--num_nodes", 2, "--base_seed", 5]
    process = start("submit", *flags, "--", "train", *QUICK, "--markets", name, "--tag", "a b", "--out", "here")
    running = wait_for(lambda: len(found := workers(cluster["mark"])) == 2 and found, process)
    environments = [worker.environ() for worker in running]
    assert all(env["SHOP_TOKEN"] == SECRET and "UNSET" not in env for env in environments)
    assert len({worker.parent().parent().pid for worker in running}) == 2  # Two raylets.
    assert not any(SECRET in " ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"]))
    assert sorted(path.name for path in Path(running[0].cwd()).iterdir()) == ["inputs", "job.json", "phantom_market"]
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert "Held-out score" in output
    assert [strict_json(f"here/a b_s{seed}.json")["config"]["seed"] for seed in (5, 6)] == [5, 6]
    assert pm.load_policy("here/a b_s5.pkl")
    assert SECRET not in output
    assert not any(SECRET.encode() in path.read_bytes() for path in Path("here").rglob("*") if path.is_file())

    again = in_process(capsys, "submit", *flags, "--", "train")
    assert (again.returncode, "has such a job" in again.stderr) == (2, True)
    assert pm.Jobs(cluster["jobs"][1]).status("each")["status"] == "succeeded"


@pytest.mark.process
def test_one_run_across_the_nodes_can_be_stopped_and_fetched(cluster, capsys):
    flags = [*cluster["jobs"], "--no_install", "--no_wait", "--submission_id", "across", "--num_nodes", 2, "--sync_jax"]
    endless = [*QUICK, "--steps", "1.28e7", "--num_evals", 5000, "--tag", "r"]
    assert in_process(capsys, "submit", *flags, "--", "train", *endless).returncode == 0
    jobs = pm.Jobs(cluster["jobs"][1])
    wait_for(
        lambda: jobs.status("across")["status"] == "failed" or "0:" in jobs.logs("across").partition("training\n")[2]
    )
    assert "stopped" in in_process(capsys, "job", "stop", "across", *cluster["jobs"]).stdout, jobs.logs("across")
    assert in_process(capsys, "job", "fetch", "across", *cluster["jobs"]).returncode == 0
    run = strict_json("runs/across/r.json")
    assert (run["status"], run["config"]["num_processes"]) == ("interrupted", 2)
    assert len(read_policy_file("runs/across/r.pkl")["learner"]["cursors"]) == 2


@pytest.mark.process
def test_a_submitted_search_brings_its_space_and_its_code(cluster, capsys):
    # The nodes get these modules only with the job, and the second only because the first imports it.
    Path("mine.py").write_text(
        "import phantom_market as pm\nfrom beside import cheaper\nclass Sale(pm.Part):\n"
        "    fields = {'cut': pm.Field(0.0, pm.Number(0, 1), '')}\n    today = staticmethod(cheaper)\n"
    )
    Path("beside.py").write_text("def cheaper(m, state):\n    return m.replace(unit_cost=m.unit_cost * (1 - m.cut))\n")
    Path("s.toml").write_text('[fixed]\nparts = "mine:Sale"\n[parameters]\ncut = [0.25]\n')
    done = in_process(
        capsys,
        "submit",
        *cluster["jobs"],
        "--no_install",
        "--",
        "search",
        *QUICK,
        "--space",
        "s.toml",
        "--method",
        "grid",
        "--out",
        "found",
    )
    assert done.returncode == 0, done.stdout
    assert strict_json("found/summary.json")["best"]["params"] == {"cut": 0.25}


@pytest.mark.process
def test_one_run_of_ppo_across_the_nodes_comes_to_its_end(cluster, capsys):
    flags = [*cluster["jobs"], "--no_install", "--num_nodes", 2, "--sync_jax"]
    run = ["--steps", 5120, "--tag", "r", "--out", "here"]
    done = in_process(capsys, "submit", *flags, "--", "train", *TINY_FLAGS, *run)
    assert done.returncode == 0, done.stdout
    assert strict_json("here/r.json")["final"]["steps"] == 5120


@pytest.mark.process
def test_a_submitted_benchmark_trains_fmq_on_two_devices(cluster, capsys):
    Path(".env").write_text("JAX_NUM_CPU_DEVICES=2\n")
    cell = ["--tiers", "static,fmq", "--alpha_values", 0.2, "--seeds", 0, "--episodes", 1, "--out", "here"]
    cell += ["--steps", 60]
    done = in_process(capsys, "submit", *cluster["jobs"], "--no_install", "--", "benchmark", *TINY_FLAGS, *cell)
    assert done.returncode == 0, done.stdout
    assert strict_json("here/fmq_a0.2_plain_s0.json")["config"]["devices"] == 2
    static, fmq = (row["score"] for row in strict_json("here/benchmark.json")["rows"])
    assert fmq > static


@pytest.mark.process
def test_a_sweep_goes_through_rays_client(cluster):
    done = phantom("sweep", *QUICK, "--n_markets", 3, "--seeds", 0, "--executor", "ray", "--address", cluster["client"])
    assert done.returncode == 0, done.stderr
    assert strict_json("runs/scaling_n3_s0.json")["status"] == "finished"


def test_only_a_client_server_that_died_at_birth_is_tried_again():
    # With a real head, Ray takes 40 s to give up on each.
    died, ray = ConnectionAbortedError("RuntimeError: Starting Ray client server failed. See ..."), mock.Mock()
    dying = ConnectionAbortedError('File "proxier.py", line 387, in start_specific_server ... psutil.ZombieProcess')
    ray.init.side_effect = [died, dying, None, *[died] * 4, ConnectionAbortedError("Version mismatch")]
    _connect(ray, {})
    assert [call[0] for call in ray.mock_calls] == ["init", "shutdown", "init", "shutdown", "init"]
    for message in ("client server failed", "Version mismatch"):
        with pytest.raises(ConnectionAbortedError, match=message):
            _connect(ray, {})


def test_a_failed_install_gives_pips_reason():
    rays = (  # Shortened from Ray 2.61's.
        "runtime_env setup failed: Failed to set up runtime environment.\n"
        "[Node 127.0.0.1] Traceback (most recent call last):\n    raise SubprocessCalledProcessError(\n"
        "ray._private.runtime_env.utils.SubprocessCalledProcessError: Run cmd[9] failed with the following details.\n"
        "Last 50 lines of stdout:\n    Looking in links: wheels\n"
        "    ERROR: No matching distribution found for brax==0.14.2\n"
    )
    _, cause, advice = _reason(rays).splitlines()
    assert (cause.strip(), "--no_install" in advice) == ("ERROR: No matching distribution found for brax==0.14.2", True)


@pytest.mark.process
def test_resources_that_no_node_has_are_refused(cluster, capsys):
    done = in_process(
        capsys, "submit", *cluster["jobs"], "--no_install", "--gpus_per_task", 8, "--", "benchmark", "--tiers", "qtable"
    )
    assert (done.returncode, "no node has that" in done.stdout) == (2, True)


@pytest.mark.process
def test_a_wrong_token_is_named(cluster):
    done = phantom("job", "status", "x", *cluster["jobs"], env=os.environ | {"RAY_AUTH_TOKEN": "wrong"})
    assert (done.returncode, "Set RAY_AUTH_TOKEN" in done.stderr) == (2, True), done.stderr
    assert "RAY_AUTH_MODE=disabled" in done.stderr


def test_an_upload_that_ray_would_refuse_fails_the_dry_run():
    with open("large.pkl", "wb") as file:
        file.truncate(101 * 2**20)
    with pytest.raises(pm.InputError, match=r"103 MiB, most of it large\.pkl"):
        pm.submit("evaluate", policy="large.pkl", dry_run=True)


@pytest.mark.process
def test_an_address_that_does_not_answer_is_refused(monkeypatch):
    monkeypatch.setattr("phantom_market.lab.cluster.jobs.ANSWER_SECONDS", 1)
    monkeypatch.setattr("phantom_market.lab.execution.ray_connection.ANSWER_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (silent.getsockname()[1], free_port()):
            with pytest.raises(pm.InputError, match="No Ray dashboard answers"):
                pm.submit("train", address=f"127.0.0.1:{port}")
            with pytest.raises(pm.InputError, match="No Ray answers"):
                pm.sweep(executor="ray", address=f"127.0.0.1:{port}")


def test_env_files_and_the_dry_run(capsys):
    Path(".env").write_text(
        '\ufeff# note\r\nA=b c # why\r\nexport B="x\\"y#z"\r\nC = \'$HOME\'\r\nD=\r\nE=a#b\r\nF= # none\r\n'
    )
    assert read_env_file(".env") == {"A": "b c", "B": 'x"y#z', "C": "$HOME", "E": "a#b"}
    pm.submit("search", dry_run=True)
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("A=***", "JAX_PLATFORMS=***", "brax==", "optuna=="))
    assert "b c" not in printed
    for line in ("secret-without-a-name", 'A="secret', 'A="open\nB=1\nC="', r'A="C:\temp"', r"A='a\\b'", "1A=b"):
        Path(".env").write_text(f"\n{line}\n")
        with pytest.raises(pm.InputError, match="line 2") as refusal:
            pm.submit("train", dry_run=True)
        assert line not in str(refusal.value)


@pytest.mark.parametrize(
    ("wanted", "runs"), [({"GPU": 0.6}, 2), ({"GPU": 0.4}, 4), ({"GPU": 0.1}, 20), ({"GPU": 2}, 1), ({"CPU": 0.6}, 5)]
)
def test_a_share_of_a_gpu_must_fit_within_one(wanted, runs):
    node = {"NodeID": "n", "Alive": True, "Resources": {"CPU": 3.0, "GPU": 2.0}}
    assert places(mock.Mock(nodes=lambda: [node]), wanted) == {"n": runs}
