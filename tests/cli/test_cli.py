"""`marlcore bench`, `list` and `demo`."""

import json
import subprocess
import sys

import pytest

from marlcore.cli import main
from marlcore.compiled import registry
from marlcore.compiled.registry import game_names

QUICK = ["--seconds", "0.02", "--rounds", "1", "--num-envs", "4"]


def test_bench_prints_a_table_against_the_bare_loop(capsys):
    assert main(["bench", "tests.support.small_envs:Counter", "--set", "k=5", *QUICK]) == 0
    out, err = capsys.readouterr()
    assert "num_workers=1" in out
    assert "bare loop" in out
    assert out.splitlines()[-1].startswith("Recommended: num_workers=")
    assert "round 1 of 1" in err


@pytest.mark.parametrize("name", ["classic/tictactoe-v3", "spread"])
def test_bench_json(name, capsys):
    assert main(["bench", name, "--json", *QUICK]) == 0
    report = json.loads(capsys.readouterr().out)
    ((keyword, best),) = report["recommended"].items()
    assert best in [result[keyword] for result in report["results"]]
    assert all(result["steps_per_second"] > 0 for result in report["results"])
    assert (report["bare_loop_steps_per_second"] is None) == (name == "spread")


def test_list_shows_games_and_settings(capsys):
    assert main(["list"]) == 0
    out = capsys.readouterr().out
    assert all(f"{name}: " in out for name in game_names())
    assert "local_ratio=0.5" in out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["bench", "spred"], "Did you mean 'spread'"),
        (["bench", "nowhere:factory"], "No module named 'nowhere'"),
        (["bench", "spread", "--set", "n=2"], "Did you mean 'N'"),
        (["bench", "spread", "--seconds", "0"], "--seconds must be above 0"),
        (["list", "tga"], "Did you mean 'tag'"),
    ],
)
def test_errors_are_one_message(arguments, words, capsys):
    assert main(arguments) == 1
    err = capsys.readouterr().err
    assert words in err
    assert "Traceback" not in err


def test_list_goes_on_past_a_game_whose_packages_are_missing(monkeypatch, capsys):
    monkeypatch.setitem(registry._games, "racing", "no_such_package:Racing")
    assert main(["list"]) == 0
    out = capsys.readouterr().out
    assert "racing: No module named 'no_such_package'" in out
    assert "tag: " in out


@pytest.mark.parametrize(
    ("setting", "advice"), [("num_threads=1", "tries each"), ("num_envs=3", "use --num-envs")]
)
def test_bench_refuses_a_setting_that_is_its_own(setting, advice, capsys):
    assert main(["bench", "spread", "--set", setting, *QUICK]) == 1
    assert advice in capsys.readouterr().err


def with_a_bonus(bonus=True, pay=1.0):
    raise ValueError(f"bonus {bonus!r}, pay {pay!r}")


@pytest.mark.parametrize(
    ("name", "setting", "words"),
    [
        (f"{__name__}:with_a_bonus", "bonus=no", "bonus must be true or false"),
        (f"{__name__}:with_a_bonus", "pay=-inf", "bonus True, pay -inf"),
        (f"{__name__}:with_a_bonus", "pay=no", "bonus True, pay 'no'"),
        ("spread", "continuous_actions=Off", "must be true or false"),
    ],
)
def test_a_word_is_not_taken_for_a_flag_or_a_number(name, setting, words, capsys):
    assert main(["bench", name, "--set", setting, *QUICK]) == 1
    assert words in capsys.readouterr().err


def test_a_reader_that_stops_early_is_no_error():
    command = [sys.executable, "-m", "marlcore", "list"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_the_demo_times_three_ways_and_says_what_comes_next(capsys):
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert out.count("steps/s") == 3 and "marlcore train" in out


def test_an_id_with_its_module_is_the_original_and_not_the_twin():
    assert not registry.is_game("rware:rware-tiny-2ag-v2")
    assert not registry.is_game("lbforaging:Foraging-8x8-2p-2f-coop-v3")
