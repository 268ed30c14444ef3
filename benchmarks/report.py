"""Writes the chosen figures into docs/benchmarks.md, and draws its chart from the page."""

from __future__ import annotations

import platform
import re
import string
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import Result
from marlcore.machine import permitted_cpus

PAGE, CHART = Path("docs/benchmarks.md"), Path("docs/images/speed.png")
MARKER, END = "<!-- `make bench` writes from here. -->\n", "<!-- To here. -->\n"
PACKAGES = "numpy gymnasium pettingzoo mpe2 magent2 supersuit stable-baselines3 torch vmas ray"
ENVS, GAMES, TRAINING = "Python envs", "Compiled games", "Training"


class Figure(NamedTuple):
    """A row of the page. It shows the first result whose name matches `pattern`."""

    work: str
    beside: str
    pattern: str
    #: Whether the ratio is our speed over a peer's, so that below 1 the peer is faster.
    is_peer: bool = True


def limit(work: str, beside: str, pattern: str) -> Figure:
    return Figure(work, beside, pattern, is_peer=False)


BEST = "The fastest other vectorizer"
TABLES = {
    ENVS: [
        Figure("256 CartPoles", BEST, r"^CartPole.* envs / best peer"),
        Figure("64 mpe2 spreads", BEST, r"^mpe2.* envs / best peer"),
        Figure("256 cheap envs of 8 agents", BEST, r"^cheap.* envs / best peer"),
        Figure("16 magent2 battles", BEST, r"^magent2.* envs / best peer"),
        Figure("64 envs of 84x84x4 frames", BEST, r"^84x84.* envs / best peer"),
        limit("256 CartPoles", "The bare loop", r"^CartPole, 256 envs / bare loop$"),
        limit("256 cheap envs of 8 agents", "The bare loop", r"^cheap.* envs / bare loop$"),
    ],
    GAMES: [
        Figure("Connect Four as a `JitGame`", "PettingZoo's, vectorized", r"^Connect Four / Pett"),
        Figure("Light cycles as a `JitGame`", "The same in Cython", r"^light cycles.* Cython"),
        Figure("`spread`", "VMAS, JaxMARL", r"^spread on \d+ cores: times"),
        Figure("`tag`", "VMAS, JaxMARL", r"^tag on \d+ cores: times"),
        Figure("`smax` 2s3z", "JaxMARL", r"^smax 2s3z on \d+ cores: times"),
        Figure("`battle` 2s3z", "JaxMARL's SMAX", r"^battle 2s3z: times JaxMARL"),
        Figure("`spread`, one core", "mpe2", r"^spread, discrete, one core"),
        Figure("`foraging` 8x8, one core", "lbforaging", r"^Foraging-8x8-2p-2f-coop-v3, one core"),
        Figure("`warehouse` tiny-4ag, one core", "rware", r"^rware-tiny-4ag-v2, one core"),
        Figure("`overcooked`, one core", "JaxMARL", r"^overcooked, one core: times JaxMARL"),
        Figure("`hanabi`, one core", "OpenSpiel", r"^hanabi, two players, one core"),
        Figure("`racing`, one core", "f1tenth_gym", r"^step: 256 races"),
    ],
    TRAINING: [
        Figure("MAPPO with a GRU, foraging", "EPyMARL", r"^training Foraging.*MAPPO.*EPyMARL"),
        Figure("QMIX, foraging", "EPyMARL", r"^training Foraging.*QMIX.*EPyMARL"),
        Figure("MAPPO with a GRU, 2s3z", "JaxMARL", r"^training 2s3z.*JaxMARL"),
        Figure("IPPO, 16 envs of `spread`", "JaxMARL", r"^training spread, IPPO.*JaxMARL"),
        Figure("PQN, `spread`", "JaxMARL", r"^training spread, PQN.*JaxMARL"),
        limit("The MLP's passes", "One large matrix product", r"^the MLP's passes"),
        limit("The GRU's passes", "One large matrix product", r"^the GRU's passes"),
        limit("A run in two processes", "Two half-size runs", r"^training 2s3z: two processes"),
    ],
    "Wrappers, adapters and viewing": [
        Figure("Four wrappers on `spread`", "SuperSuit's", r"pipeline.*SuperSuit"),
        Figure('`to_sb3`, 8 CartPoles, `"auto"`', "`DummyVecEnv`", r'"auto" through to_sb3'),
        Figure("`to_sb3`, 8 CartPoles", "SB3's faster VecEnv", r"^to_sb3 / the better.* 8 Cart"),
        Figure("`to_sb3`, 256 CartPoles", "SB3's faster VecEnv", r"^to_sb3 / the better.* 256 "),
        limit("`to_gymnasium`, 64 CartPoles", "The batch alone", r"^to_gymnasium.* 64 .*same_step"),
        limit("Throughput lost to a window", "No window", r"^window on 1,024 spread envs"),
    ],
    "Other machines": [
        Figure("Two servers of 4 mpe2 spreads", "Ray actors", r"^two served shards of 4 .*Ray"),
        Figure("Two servers of 32", "Ray actors", r"^two served shards of 32 .*Ray"),
        limit("Time that a step of 100 KB adds", "A raw round trip", r"raw round trip, 100 KB"),
        limit("Steps of 100 KB with keys", "No keys", r"^steps with CURVE.* 100 KB"),
        limit("2 ms of delay", "No delay", r"^with 2 ms of delay, step"),
        limit("2 ms of delay, `split(4)`", "No delay", r"^with 2 ms of delay, split\(4\)"),
    ],
}


class Measurement(NamedTuple):
    ratio: float
    detail: str
    machine: str


#: By a figure's work, and what it stands beside.
Measurements = dict[tuple[str, str], Measurement]
PEER_IS_FASTER = "**The peer is faster.** "


def this_machine() -> str:
    cpus = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    model = re.search(r"model name\s*: (.*)", cpus)
    # A virtual machine may give one name to several generations of a CPU.
    family = re.search(r"cpu family\s*: (.*)", cpus)
    installed = {
        package.name.lower().replace("_", "-"): package.version
        for package in metadata.distributions()
    }
    versions = ", ".join(f"{n} {installed[n]}" for n in PACKAGES.split() if n in installed)
    return (
        f"{permitted_cpus()} cores of {model[1] if model else platform.machine()}"
        f"{f' (family {family[1]})' if family else ''}, "
        f"with Python {platform.python_version()}, {versions}."
    )


def read_page() -> Measurements:
    text = PAGE.read_text().partition(MARKER)[2].partition(END)[0]
    machines = dict(re.findall(r"^- \*\*(\w)\*\*: (.*)", text, re.M))
    rows = re.findall(r"^\| (.*) \| (.*) \| (-?\d.*) \| (.*) \| (\w) \|$", text, re.M)
    return {
        (work, beside): Measurement(
            float(ratio.replace(",", "")), detail.removeprefix(PEER_IS_FASTER), machines[letter]
        )
        for work, beside, ratio, detail, letter in rows
    }


def write_page(measurements: Measurements) -> None:
    """A figure that has never been measured is left out."""
    lines, letters = [], dict[str, str]()
    for title, figures in TABLES.items():
        lines += ["", f"## {title}", "", "| Work | Beside | Ratio | Detail | Machine |"]
        lines.append("|---|---|--:|---|---|")
        for figure in figures:
            if found := measurements.get((figure.work, figure.beside)):
                letter = letters.setdefault(found.machine, string.ascii_uppercase[len(letters)])
                ratio = f"{found.ratio:,.0f}" if found.ratio >= 100 else f"{found.ratio:.3g}"
                detail = PEER_IS_FASTER * (figure.is_peer and found.ratio < 1) + found.detail
                lines.append(f"| {figure.work} | {figure.beside} | {ratio} | {detail} | {letter} |")
    lines += ["", "## Machines", ""]
    lines += [f"- **{letter}**: {machine}" for machine, letter in letters.items()]
    before, _, after = PAGE.read_text().partition(MARKER)
    PAGE.write_text(before + MARKER + "\n".join(lines) + "\n\n" + END + after.partition(END)[2])


def chosen(results: Iterable[Result], machine: str) -> Measurements:
    """The results that the page shows."""
    found: Measurements = {}
    for result in results:
        for figure in (figure for figures in TABLES.values() for figure in figures):
            if re.search(figure.pattern, result.name):
                measurement = Measurement(result.value, result.detail, machine)
                found.setdefault((figure.work, figure.beside), measurement)
    return found


def write_chart() -> None:
    import matplotlib.pyplot as plt

    measurements = read_page()
    chart, panels = plt.subplots(1, 2, figsize=(11, 3.4), layout="constrained")
    for axes, title in zip(panels, (ENVS, GAMES), strict=True):
        bars = {
            (figure.work if title == ENVS else f"{figure.work} / {figure.beside}"): found.ratio
            for figure in TABLES[title]
            if figure.is_peer and (found := measurements.get((figure.work, figure.beside)))
        }
        labels = [label.replace("`", "") for label in bars]
        drawn = axes.barh(labels, list(bars.values()), color="#2f6fb0", log=title == GAMES)
        times = [f"{ratio:,.{int(ratio < 100)}f}\N{MULTIPLICATION SIGN}" for ratio in bars.values()]
        axes.bar_label(drawn, times, padding=3)
        axes.axvline(1, color="#888", linestyle=":")
        beside = BEST.lower() if title == ENVS else "a peer (log scale)"
        axes.set_title(f"{title}: times {beside}", loc="right", fontsize=10, fontweight="bold")
        axes.xaxis.set_visible(False)
        axes.margins(x=0.2)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(CHART, dpi=90)
