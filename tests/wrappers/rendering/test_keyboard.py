"""Playing by keys, through pygame's own events on its dummy display."""

import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete

import marlcore
from marlcore.cli import main
from marlcore.compiled.registry import game_names
from marlcore.games.hanabi.drawing import draw_table
from marlcore.games.hanabi.tables import as_tables
from marlcore.games.hanabi.variants import SETTINGS, Variant
from marlcore.wrappers import KeyboardPlayer
from marlcore.wrappers.rendering.keyboard import Keyboard
from marlcore.wrappers.rendering.window import Window

pygame = pytest.importorskip("pygame")
DRAWN = {"render_mode": "rgb_array", "autoreset": "next_step"}


@pytest.fixture
def typing(monkeypatch):
    """A list of keys, of which one is pressed before each look at the window; and then Esc."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    keys, events = [], Window.events

    def next_events(window):
        if window._is_open():
            key = pygame.key.key_code(keys.pop(0) if keys else "escape")
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))
        return events(window)

    monkeypatch.setattr(Window, "events", next_events)
    yield keys
    Window._holder = None
    pygame.display.quit()


def test_keys_are_numbers_unless_a_game_names_them():
    def typed(space, keys, mask=None, names=None):
        keyboard = Keyboard(space, names, None)
        for key in keys:
            keyboard.press(key, mask)
        return [part.tolist() for part in keyboard.take(mask)]

    assert typed(Discrete(12, start=3), "x11") == [14]
    assert typed(Discrete(3), "2", np.array([False, True, False])) == [1]
    parts = Dict(a=MultiDiscrete([3, 4], start=[1, 0]), b=MultiBinary(1))
    assert typed(parts, "c1b3a2", np.arange(7) != 2) == [[1, 3], [1]]
    assert typed(parts, "w", names={"W": ("both", {0: 3, 2: 1})}) == [[3, 0], [1]]
    for names in ({"a": 3}, {"a": 0, "a b": 1}, {"escape": 0}, {"a": "up"}, {}, ["a"]):
        with pytest.raises(ValueError, match="keyboard"):
            Keyboard(Discrete(3), names, None)


@pytest.mark.parametrize("game", sorted(set(game_names()) - {"racing", "swarm", "matrix"}))
def test_built_in_games_name_their_keys(typing, game):
    with marlcore.make(game, 1, **DRAWN) as env:
        frame = env.reset(seed=0)
        for agent in (env.agents[0], env.agents[-1]):
            player = KeyboardPlayer(env, agent)
            assert not any(key.label.startswith("action") for key in player._keyboard.bindings)
            env.action_rules.read(player(*frame), 1)
            player.close()


@pytest.mark.parametrize(("key", "step"), [("down", (0, -1)), ("left", (-1, 0))])
@pytest.mark.parametrize("game", ["battle", "smax"])
def test_arrows_move_a_unit_as_they_point_in_the_picture(typing, game, key, step):
    def ring():
        shown = (env.call("draw_for", 0)[0] != env.render()[0]).any(-1)
        left = shown[:, : shown.any(0).argmax() + 40]  # the targets' numbers are further right
        return np.argwhere(left).mean(0)[::-1] * (1, -1)

    with marlcore.make(game, 1, **DRAWN) as env:
        frame, before = env.reset(seed=0), ring()
        typing.append(key)
        actions = np.full((1, env.num_agents), env.noop_action)
        actions[0, 0] = KeyboardPlayer(env, env.agents[0], waits=True)(*frame)[0, 0]
        env.step(actions)
        moved = ring() - before
    assert moved @ step > 0.7 * np.linalg.norm(moved) > 0


def test_hanabi_refuses_illegal_moves_and_hides_the_players_own_cards(typing):
    with marlcore.make("hanabi", 1, **DRAWN) as env:
        frame, player = env.reset(seed=0), KeyboardPlayer(env, "player_0")
        typing.extend("d1p3")  # with every token in hand, nothing may be discarded
        assert player(*frame)[0, 0] == 5 + 2 and not player.has_left
        pictures = [env.call("draw_for", slot)[0] for slot in (0, 1)]
        table = as_tables(env.get_attr("table")[0])
        for field in ("color", "rank"):
            table["hands"][field][0] = (table["hands"][field][0] + 1) % 5
        variant = Variant.of({name: setting.default for name, setting in SETTINGS.items()})
        assert (draw_table(variant, table, 0) == pictures[0]).all()
        assert (draw_table(variant, table, 1) != pictures[1]).any()
        assert (player._tile(frame[1]).picture == pictures[0]).all()


def test_hanabis_keys_give_the_hints_that_they_name(typing):
    with marlcore.make("hanabi", 1, players=3, **DRAWN) as env:
        frame = env.reset(seed=0)
        card = as_tables(env.get_attr("table")[0])["hands"][2, 0]
        typing.extend(["2", "rygwb"[card["color"]]])
        env.step(KeyboardPlayer(env, "player_0")(*frame))
        last = as_tables(env.get_attr("table")[0])["last"]
        assert (last["target"], last["color"], last["touched"] & 1) == (2, card["color"], 1)


def test_the_command_plays_episodes_beside_the_script(typing, capsys):
    typing.extend(["1", "return", "0", "return"])
    assert main(["play", "matrix", "--set", "rounds=1", "--seat", "agent_1"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "episode 1: agent_1 earned -30 in 1 steps",
        "episode 2: agent_1 earned 11 in 1 steps",
    ]


def test_a_game_in_real_time_goes_on_without_keys(typing, capsys):
    typing.extend(["return", *"zzzzzzzzzz"])
    assert main(["play", "spread", "--set", "max_cycles=3", "--fps", "1000"]) == 0
    assert "in 3 steps" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("racing", "needs discrete actions"),
        ("spread --seat agent", "agent_0, agent_1, agent_2"),
        ("spread --seat agent_0 --seat agent_1", "one seat"),
        ("spread --seat agent_0 --seat agent_0=random", "is your seat"),
        ("spread --seat nobody", "seat 'nobody'"),
    ],
)
def test_what_cannot_be_played_is_refused(typing, capsys, words, complaint):
    assert main(["play", *words.split()]) == 1 and complaint in capsys.readouterr().err
