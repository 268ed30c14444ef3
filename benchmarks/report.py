"""Turns results into the table in docs/benchmarks.md and its chart."""

from __future__ import annotations

import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from benchmarks.timing import Result
from marlcore.machine import permitted_cpus

PAGE, CHART = Path("docs/benchmarks.md"), Path("docs/images/speed.png")
MARKER, END = "<!-- `make bench` writes from here. -->\n", "<!-- To here. -->\n"
TITLES = {
    "vectorize": "Python envs",
    "jit": "Games in Python",
    "wrappers": "Wrappers",
    "kernels": "Kernels",
    "engine": "The engine",
    "games": "spread, tag and swarm",
    "battle": "battle",
    "smax": "smax",
    "swarm": "swarm",
    "racing": "racing",
    "particles": "The other particle games",
    "foraging": "foraging",
    "warehouse": "warehouse",
    "overcooked": "overcooked",
    "hanabi": "hanabi",
    "hide_and_seek": "hide_and_seek",
    "viewer": "Viewing",
    "training": "Training",
    "seats": "Seats",
    "adapters": "Adapters",
    "remote": "Other machines",
}
PACKAGES = (
    "numpy gymnasium pettingzoo mpe2 magent2 supersuit stable-baselines3 torch vmas pyzmq ray numba"
)
#: A pattern for a result's name -> why it can miss its target.
CAUSES = {
    r"^(mpe2|magent2).* / bare loop$": "The env's own `state()`, which the bare loop does not "
    "call; see the next two rows.",
    r"^cartpole.*two threads": "About a sixth of a step is on the caller alone, and "
    "a pause of either core holds up both.",
    r"FilterWrapper's share": "The wrapper runs on one thread, and the game on two.",
    r"^to_gymnasium": "The adapter's Python runs while the workers wait; a larger batch hides it.",
    r"^to_sb3.* 8 ": 'So few envs are too little work to repay waking two workers; use "auto".',
    r"^(CartPole|cheap).* envs / bare loop$": "The bare loop steps one env, which stays in the "
    "cache, where a worker steps 128 in turn and writes their rows.",
    r"times the earlier release$": "The gain comes from AVX-512 in a part of the step, and differs "
    "between CPUs.",
    r"time per env at 40,960": "The larger batch's arrays do not fit in the cache.",
    r"^time to start": "There are twice as many modules to import.",
    r"^hanabi.*times": "Most of a step is the writing of every player's view and the state.",
    r"^overcooked.*copies": "The aim is this or the ratio to JaxMARL.",
    r"^overhead of a step.* KB": "About 100 us of Python in the client and the server.",
    r"^overhead of a step": "The client copies the smaller arrays out of a large reply.",
    r"^two served shards.* bare loop": "A round trip and `state()` are added to a short step.",
    r"added / copy": "The copy runs from a warm cache, and a wrapper after a step that has cleared "
    "it. Each wrapper also spends about 200 us in Python.",
    r"^training.*passes alone": "The env's steps, the packing of rows and the optimizer are not "
    "in the passes, and the two threads have unequal work.",
    r"best fixed$|^three preparation|memory per env": "The margin is within the drift between "
    "runs.",
}
#: The chart's two panels: a title, and for each bar its label and a pattern for its result's name.
PANELS = {
    "Python envs: times the fastest other vectorizer": {
        "CartPole": r"^CartPole.* envs / best peer",
        "mpe2 simple_spread": r"^mpe2.* envs / best peer",
        "cheap 8-agent env": r"^cheap.* envs / best peer",
        "magent2 battle": r"^magent2.* envs / best peer",
        "84x84x4 frames": r"^84x84.* envs / best peer",
    },
    "Compiled games: times a peer": {
        "spread / VMAS, JaxMARL": r"^spread on \d+ cores: times",
        "tag / VMAS, JaxMARL": r"^tag on \d+ cores: times",
        "battle 2s3z / SMAX": r"^battle 2s3z: times",
        "battle 27m_vs_30m / SMAX": r"^battle 27m_vs_30m: times",
        "racing / f1tenth_gym": r"^step: 256 races",
    },
}
#: The figures that the page opens with: for each, a pattern for its name.
HEADLINES = (
    r"^CartPole, 256 envs / best peer",
    r"^mpe2 simple_spread, 64 envs / best peer",
    r"^spread on 2 cores: times",
    r"^battle 2s3z: times JaxMARL",
    r"^step: 256 races",
    r"^Connect Four / PettingZoo",
    r"^light cycles as a JitGame / its Python",
    r"^Foraging-8x8-2p-2f-coop-v3, one core",
    r"^rware-tiny-4ag-v2, one core",
    r"^hanabi, two players, one core: times OpenSpiel",
    r'"auto" through to_sb3',
    r"^training spread",
)
HEADER = ["| Figure | Value | Target | Detail |", "|---|--:|---|---|"]

Results = dict[str, list[dict[str, Any]]]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def row(result: Result) -> str:
    detail = result.detail
    if result.missed:
        causes = (cause for pattern, cause in CAUSES.items() if re.search(pattern, result.name))
        detail += f". {next(causes, 'The cause is not known.')}"
    target = result.target.replace(">=", "≥").replace("<=", "≤") + " **missed**" * result.missed
    return f"| {result.name} | {number(result.value)} | {target} | {detail.lstrip('. ')} |"


def rows_on_page() -> dict[str, dict[str, str]]:
    """Return the page's present rows, by part and then by figure."""
    rows: dict[str, dict[str, str]] = {name: {} for name in TITLES}
    parts, part = {f"## {title}": name for name, title in TITLES.items()}, ""
    for line in PAGE.read_text().partition(MARKER)[2].partition(END)[0].splitlines():
        part = parts.get(line, part)
        if line.startswith("|") and line not in HEADER:
            # A headline names the part that it came from.
            home = re.search(r"<!-- (\w+) -->", line)
            line = line.replace(home[0], "") if home else line
            rows[home[1] if home else part][line.split("|")[1].strip()] = line
    return rows


def write_table(results: Results, complete: set[str]) -> None:
    """Replace the `complete` parts, and in the others the figures that were measured again."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    installed = {
        own.name.lower().replace("_", "-"): own.version for own in metadata.distributions()
    }
    versions = ", ".join(f"{n} {installed[n]}" for n in PACKAGES.split() if n in installed)
    first, rest = ["## At a glance", "", *HEADER], []
    for name, kept in rows_on_page().items():
        rows = {} if name in complete else kept
        rows |= {result["name"]: row(Result(**result)) for result in results[name]}
        for figure in [f for f in rows if any(re.search(pattern, f) for pattern in HEADLINES)]:
            first.append(f"{rows.pop(figure).removesuffix('|')}<!-- {name} -->|")
        rest += ["", f"## {TITLES[name]}", "", *HEADER, *rows.values()] if rows else []
    machine = (
        f"Measured on {permitted_cpus()} cores of {model[1] if model else platform.machine()}, "
        f"with Python {platform.python_version()}, {versions}."
    )
    before, _, after = PAGE.read_text().partition(MARKER)
    lines = [machine, "", *first, *rest, "", END + after.partition(END)[2]]
    PAGE.write_text(before + MARKER + "\n" + "\n".join(lines))


def write_chart() -> None:
    """Draw it from the page, so that the two agree."""
    rows = {name: line for own in rows_on_page().values() for name, line in own.items()}
    values = {name: float(line.split("|")[2].replace(",", "")) for name, line in rows.items()}
    figure, panels = plt.subplots(1, len(PANELS), figsize=(10, 2.7), layout="constrained")
    for axes, (title, patterns) in zip(panels, PANELS.items(), strict=True):
        bars = {
            label: value
            for label, pattern in patterns.items()
            for name, value in values.items()
            if re.search(pattern, name)
        }
        drawn = axes.barh(list(bars), list(bars.values()), color="#2f6fb0")
        axes.bar_label(
            drawn, [f"{value:.1f}\N{MULTIPLICATION SIGN}" for value in bars.values()], padding=3
        )
        axes.axvline(1, color="#888", linestyle=":")
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.set_xticks([])
        axes.margins(x=0.15)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(CHART, dpi=90)
