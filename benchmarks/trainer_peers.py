"""`marlcore train` beside EPyMARL and JaxMARL, with their networks, epochs and batch sizes.

$EPYMARL and $JAXMARL name their checkouts, and $EPYMARL_PYTHON and $JAXMARL_PYTHON can run them.
A rate is from the difference between a short and a long command, which leaves the start out.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import Result, Sections

FORAGING = "Foraging-8x8-2p-2f-coop-v3"
RECURRENT = {"network": "gru", "critic_network": "gru"}
#: A command whose last word takes the count of steps, and the short and the long count.
Trial = tuple[list[str], int, int]


def rate_and_start(trial: Trial) -> tuple[float, float]:
    """Return env steps per second, and the seconds that the command takes besides."""
    (*words, last), *counts = trial
    seconds, variables = [], os.environ | {"WANDB_MODE": "disabled", "MPLBACKEND": "agg"}
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            done = subprocess.run(
                [*words, f"{last}{count}"], cwd=folder, env=variables, capture_output=True
            )
            seconds.append(time.perf_counter() - start)
        if done.returncode:
            raise RuntimeError(f"{words} failed:\n{done.stderr.decode()}")
    rate = (counts[1] - counts[0]) / (seconds[1] - seconds[0])
    return rate, seconds[0] - counts[0] / rate


def ours(env: str, short: int, long: int, **settings: object) -> Trial:
    """It scores only at the end, as the peers do."""
    settings |= {} if "replay_ratio" in settings else {"epochs": 4}
    settings |= {"eval_every": 10**9, "eval_episodes": 2, "video_steps": 0}
    words = [word for pair in settings.items() for word in ("--with", "{}={}".format(*pair))]
    command = [sys.executable, "-m", "marlcore", "train", *env.split(), "--out", "run", *words]
    return [*command, "--steps="], short, long


def beside(
    title: str,
    our_trial: Trial,
    peer: str,
    script: str,
    short: int,
    long: int,
    goal: float | None = None,
) -> list[Result]:
    folder, python = (os.environ.get(peer.upper() + end) for end in ("", "_PYTHON"))
    if not (folder and python):
        print(f"{peer} skipped: set {peer.upper()} and {peer.upper()}_PYTHON")
        return []
    file, *words = script.split()
    command = [python, str(Path(folder, file).resolve()), *words]
    (rate, start), theirs = rate_and_start(our_trial), rate_and_start((command, short, long))
    detail = f"{rate:,.0f} and {theirs[0]:,.0f} steps/s, after starts of "
    detail += f"{start:.0f} and {theirs[1]:.0f} s"
    return [Result(f"training {title}: times {peer}", rate / theirs[0], goal, detail=detail)]


def epymarl() -> list[Result]:
    sizes = {"hidden": 128, "critic_hidden": 128, "num_envs": 10, "horizon": 50, "minibatches": 1}
    our_trial = ours(FORAGING, 1000, 100_000, network="gru", **sizes)
    script = (
        f"src/main.py --config=mappo --env-config=gymma with env_args.key=lbforaging:{FORAGING} "
        "env_args.time_limit=50 use_cuda=False test_nepisode=10 t_max="
    )
    return beside("Foraging 8x8, MAPPO with a GRU", our_trial, "EPyMARL", script, 1000, 21_000)


def epymarl_qmix() -> list[Result]:
    """One update on 32 episodes of 50 steps for every 50 steps, once 32 episodes are stored."""
    sizes = {"replay_ratio": 32, "batch_size": 1600, "window": 50, "warmup_steps": 1600}
    sizes |= {"replay_size": 250_000, "num_envs": 64, "horizon": 8, "layer_norm": False}
    our_trial = ours(FORAGING, 2048, 66_000, algorithm="qmix", **sizes)
    script = (
        f"src/main.py --config=qmix --env-config=gymma with env_args.key=lbforaging:{FORAGING} "
        "env_args.time_limit=50 use_cuda=False test_nepisode=2 t_max="
    )
    return beside("Foraging 8x8, QMIX", our_trial, "EPyMARL", script, 2000, 12_000, goal=5)


def jaxmarl_pqn() -> list[Result]:
    sizes = {"hidden": 256, "num_envs": 256, "horizon": 16, "minibatches": 16}
    our_trial = ours("spread", 2**12, 2**18, algorithm="pqn", **sizes)
    script = (
        "baselines/QLearning/pqn_vdn_ff.py +alg=pqn_vdn_ff_mpe alg.TEST_DURING_TRAINING=False "
        "SAVE_PATH=null alg.TOTAL_TIMESTEPS="
    )
    return beside("spread, PQN", our_trial, "JaxMARL", script, 2**12, 2**18, goal=2)


def jaxmarl_battle() -> list[Result]:
    """Both critics are recurrent. Theirs runs for each agent, and ours once for the env."""
    sizes = {"hidden": 128, "critic_hidden": 128, "num_envs": 128, "horizon": 128, "minibatches": 4}
    our_trial = ours("battle --set map_name=2s3z", 2**14, 21 * 2**14, **sizes | RECURRENT)
    script = "baselines/MAPPO/mappo_rnn_smax.py TOTAL_TIMESTEPS="
    return beside("2s3z, MAPPO with a GRU", our_trial, "JaxMARL", script, 2**14, 6 * 2**14)


def jaxmarl_spread() -> list[Result]:
    sizes = {"hidden": 64, "critic_hidden": 64, "num_envs": 16, "horizon": 128, "minibatches": 4}
    our_trial = ours("spread", 2**11, 2**19, critic="independent", **sizes)
    script = "baselines/IPPO/ippo_ff_mpe.py NUM_SEEDS=1 TOTAL_TIMESTEPS="
    return beside("spread, IPPO on 16 envs", our_trial, "JaxMARL", script, 2**11, 2**20)


SECTIONS: Sections = {
    "epymarl": epymarl,
    "epymarl-qmix": epymarl_qmix,
    "jaxmarl-pqn": jaxmarl_pqn,
    "jaxmarl-battle": jaxmarl_battle,
    "jaxmarl-spread": jaxmarl_spread,
}
