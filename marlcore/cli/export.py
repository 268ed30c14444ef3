"""Write a run's policy as an ONNX graph that gives its greedy actions."""

from __future__ import annotations

import argparse

from marlcore.cli.env_arguments import add_settings_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_folder", metavar="RUN", help="the folder that `marlcore train` wrote")
    add("file", metavar="FILE", help="such as policy.onnx")
    add("--last", action="store_true", help="take the last policy, not the best")
    add_settings_argument(parser, "--with", "network=file:Class", dest="trainer")
    add("--trust", action="store_true", help="use the code that someone else's run names")


def run(arguments: argparse.Namespace) -> None:
    from marlcore.training import GreedyModule, export, load

    given, which = dict(arguments.trainer), "last" if arguments.last else "best"
    if fixed := [name for name in given if name != "network"]:
        raise ValueError(f"--with can change network here, but not {fixed[0]}")
    policy = load(arguments.run_folder, which, trust=arguments.trust, **given)
    ports = export(policy, arguments.file)
    print(f"wrote {arguments.file}")
    for title, arrays in ports.items():
        for name, form in arrays.items():
            print(f"  {title[:-1]:<7}{name:<32}{form}")
    if wrappers := GreedyModule(policy).outer_wrappers:
        print(f"Its observations are those that come out of {', '.join(wrappers)}.")
    if slots := policy.conditions.unlearnt:
        print(f"It never learnt the slots {slots}, so do not use its actions there.")
