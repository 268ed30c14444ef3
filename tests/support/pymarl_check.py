"""Trains with PyMARL and EPyMARL after the changes that docs/starcraft.md gives, and no others.

Usage: pymarl_check.py PYMARL EPYMARL, the folders of their checkouts. Copies of them are changed.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

OURS = "from marlcore.wrappers.starcraft import"
PYMARL_CHANGES = [
    ("envs/__init__.py", "from smac.env import", OURS),
    # PyMARL needs these two on Python 3.11 and PyYAML 6, whatever its env.
    ("main.py", "collections.Mapping", "collections.abc.Mapping"),
    ("main.py", "yaml.load(", "yaml.safe_load("),
    # The command line takes only keys that the file has. One of the runs turns this one on.
    ("config/envs/sc2.yaml", "env_args:", "env_args:\n  repeatable: False"),
]
EPYMARL_CHANGES = [
    ("envs/smac_wrapper.py", "from smac.env import", OURS),
    ("envs/smacv2_wrapper.py", "from smacv2.env.starcraft2.wrapper import", OURS),
]
SHORT_RUN = "t_max=150 batch_size=2 buffer_size=4 test_nepisode=2 use_cuda=False seed=1"
PARALLEL = "runner=parallel batch_size_run=2"


def changed_copy(checkout, changes, folder):
    source = shutil.copytree(Path(checkout, "src"), folder / "src")
    for name, old, new in changes:
        text = (source / name).read_text()
        assert old in text, f"{name} lacks {old!r}"
        (source / name).write_text(text.replace(old, new))
    return source


def train(source, algorithm, env, settings):
    """Run the trainer's own command line, and return the norms of the gradients that it logs."""
    command = [sys.executable, source / "main.py", f"--config={algorithm}", f"--env-config={env}"]
    command += ["with", *SHORT_RUN.split(), *settings.split(), "log_interval=50"]
    done = subprocess.run(command, cwd=source.parent, capture_output=True, text=True)
    log = done.stdout + done.stderr
    norms = re.findall(r"grad_norm:\s+([\d.]+)", log)
    assert done.returncode == 0 and "Finished Training" in log and norms, log
    print(f"passed: {source.parent.name} {algorithm} {env} {settings}")
    return norms


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        pymarl = changed_copy(sys.argv[1], PYMARL_CHANGES, Path(folder, "pymarl"))
        train(pymarl, "qmix", "sc2", "env_args.map_name=2s3z")
        repeatable = "env_args.map_name=10gen_terran env_args.repeatable=True"
        first, second = (train(pymarl, "qmix", "sc2", f"{repeatable} {PARALLEL}") for _ in range(2))
        assert first == second, "repeatable=True did not repeat the run"
        epymarl = changed_copy(sys.argv[2], EPYMARL_CHANGES, Path(folder, "epymarl"))
        train(epymarl, "qmix", "sc2", "env_args.map_name=3m")
        train(epymarl, "mappo", "sc2v2", f"env_args.map_name=protoss_5_vs_5 {PARALLEL}")
