"""The twin beside OpenSpiel: the same bits, masks, rewards and endings, and the same deals."""

import json
from collections import Counter

import numpy as np
import pyspiel
import pytest
from pettingzoo.classic.hanabi import hanabi as pettingzoo_hanabi
from scipy.stats import chi2_contingency, chisquare

import marlcore
from marlcore.games.hanabi import SMALL, original
from marlcore.games.hanabi.tables import as_tables
from marlcore.testing import check_env, scene_of

VARIANTS = {
    "two": {},
    "three": {"players": 3, "random_start_player": True},
    "four": {"players": 4},
    "five": {"players": 5, "random_start_player": True},
    "small": dict(SMALL),
    "very small": {**SMALL, "colors": 1},
    "minimal": {"players": 3, "observation_type": "minimal"},
    "seer": {"observation_type": "seer"},
    "long hands": {"players": 5, "hand_size": 8, "max_life_tokens": 100},
    "no hints": {"ranks": 3, "hand_size": 1, "max_information_tokens": 0, "max_life_tokens": 9},
    "one rank": {"ranks": 1, "colors": 4, "hand_size": 3, "max_information_tokens": 100},
    "no deck": {"players": 4, "colors": 3, "ranks": 2, "hand_size": 3},
}


def deal_by_chance(state, rng):
    while state.is_chance_node():
        cards, chances = zip(*state.chance_outcomes(), strict=True)
        state.apply_action(cards[np.searchsorted(np.cumsum(chances[:-1]), rng.random())])
    return state


def position(game, rng, moves):
    """OpenSpiel's own deal, and up to that many random moves that leave the game running."""
    state = deal_by_chance(game.new_initial_state(), rng)
    for _ in range(moves):
        after = deal_by_chance(state.child(rng.choice(state.legal_actions())), rng)
        if after.is_terminal():
            break
        state = after
    return state


def assert_same_frame(state, env, obs, info):
    players = state.num_players()
    expected = np.array([state.observation_tensor(seat) for seat in range(players)])
    assert np.array_equal(obs[env], expected), (np.argwhere(obs[env] != expected), str(state))
    assert info["active"][env].tolist() == [s == state.current_player() for s in range(players)]
    assert info["alive"][env].tolist() == [not state.is_terminal()] * players
    assert info["env"]["score"][env] == state.returns()[0]
    for seat in range(players):
        legal = np.flatnonzero(info["action_mask"][env, seat]).tolist()
        assert legal == (state.legal_actions(seat) or [0])


def play_beside(settings, games, seed=0):
    """Play random, scripted and mixed games to their ends. Count the steps and the endings."""
    rng, counts = np.random.default_rng(seed), Counter()
    game = pyspiel.load_game("hanabi", {**settings, "seed": seed})
    states = [position(game, rng, 0 if index % 2 else 12) for index in range(games)]
    scripted_share = np.resize([0, 0.9, 1], games)
    ranks = settings.get("ranks", 5)
    with marlcore.make("hanabi", games, autoreset="disabled", **settings) as twin:
        scenes = [{"scene": json.loads(json.dumps(scene_of(state)))} for state in states]
        obs, info = twin.reset(seed=seed, options=scenes)
        for env, state in enumerate(states):
            assert_same_frame(state, env, obs, info)
        while running := [env for env, state in enumerate(states) if not state.is_terminal()]:
            by_script = (rng.random(games) < scripted_share)[:, None]
            actions = np.where(by_script, twin.scripted_actions(), twin.sample_actions())
            obs, reward, terminated, truncated, info = twin.step(actions)
            tables = as_tables(np.array(twin.get_attr("table")))
            assert not truncated.any()
            for env in running:
                state, table = states[env], tables[env]
                state.apply_action(actions[env, state.current_player()])
                if state.is_chance_node():  # it gets the card that the twin drew
                    color, rank = divmod(int(table["deck"][table["drawn"] - 1]), 5)
                    state.apply_action(color * ranks + rank)
                assert_same_frame(state, env, obs, info)
                assert reward[env].tolist() == state.rewards()
                assert (terminated[env] == state.is_terminal()).all()
                counts["steps"] += 1
                if state.is_terminal():
                    score = state.returns()[0]
                    perfect = score == game.max_utility()
                    counts["perfect" if perfect else "out of cards" if score else "lost"] += 1
    return counts


@pytest.mark.parametrize("name", VARIANTS)
def test_every_step_equals_open_spiel(name):
    assert play_beside(VARIANTS[name], 12)["steps"] >= 12


def test_every_kind_of_ending_equals_open_spiel():
    counts = play_beside({"colors": 2, "hand_size": 4}, 60, seed=1)
    assert min(counts["perfect"], counts["out of cards"], counts["lost"]) >= 3, counts


@pytest.mark.release
def test_long_play_equals_open_spiel():
    counts = sum((play_beside(settings, 450, 2) for settings in VARIANTS.values()), Counter())
    print(counts)
    assert counts["steps"] >= 100_000
    assert min(counts["perfect"], counts["out of cards"], counts["lost"]) >= 100


def test_deals_are_distributed_as_open_spiels():
    games, rng = 1500, np.random.default_rng(0)
    settings = {"players": 3, "hand_size": 2, "random_start_player": True}
    game = pyspiel.load_game("hanabi", {**settings, "seed": 0})
    states = [position(game, rng, 0) for _ in range(games)]
    with marlcore.make("hanabi", 20_000, **settings) as twin:
        info = twin.reset(seed=0)[1]
        ours = as_tables(np.array(twin.get_attr("table")))["deck"][:, :6]
    theirs = np.array([state.history() for state in states])

    def features(cards):
        """Each card, and the number of distinct cards, which shows whether draws are replaced."""
        return [*cards.T, np.array([max(len(set(row)), 4) - 4 for row in cards.tolist()])]

    pairs = [*zip(features(ours), features(theirs), strict=True)]
    pairs.append((info["active"].argmax(1), [state.current_player() for state in states]))
    for mine, other in pairs:
        counts = [np.bincount(sample, minlength=mine.max() + 1) for sample in (mine, other)]
        assert chi2_contingency(counts).pvalue > 1e-3


def test_every_place_in_the_deck_has_open_spiels_chances():
    """With no hints and lives to spare, every move draws a card."""
    settings = {"hand_size": 1, "max_information_tokens": 0, "max_life_tokens": 100}
    chances = np.array(pyspiel.load_game("hanabi").new_initial_state().chance_outcomes())[:, 1]
    with marlcore.make("hanabi", 4000, autoreset="disabled", **settings) as twin:
        twin.reset(seed=0)
        for _ in range(48):
            twin.step(twin.sample_actions())
        tables = as_tables(np.array(twin.get_attr("table")))
    assert (tables["drawn"] == 50).all()
    for cards in tables["deck"].T:
        assert chisquare(np.bincount(cards, minlength=25), 4000 * chances).pvalue > 1e-4


@pytest.mark.parametrize("settings", [SMALL, {"players": 4}], ids=["small", "four"])
def test_the_original_under_vectorize_gives_the_twins_batch(settings):
    """Its games are recorded first, as the twin needs to know the order of their decks."""
    rng, actions, results = np.random.default_rng(0), [], []
    envs = [original.Original(**settings) for _ in range(6)]
    theirs = marlcore.vectorize([lambda e=e: e for e in envs], num_workers=0, autoreset="disabled")
    with theirs, marlcore.make("hanabi", 6, autoreset="disabled", **settings) as twin:
        assert twin.agents == theirs.agents and twin.groups == theirs.groups
        assert twin.single_observation_space == theirs.single_observation_space
        assert twin.single_action_space == theirs.single_action_space
        first, info = theirs.reset(seed=0)
        while info["active"].any():
            actions.append((info["action_mask"] * rng.random(info["action_mask"].shape)).argmax(2))
            results.append(theirs.step(actions[-1]))
            info = results[-1][4]
        scenes = [{"scene": {**scene_of(env), "moves": []}} for env in envs]
        assert np.array_equal(twin.reset(options=scenes)[0], first)
        for action, (*expected, info) in zip(actions, results, strict=True):
            *arrays, ours = twin.step(action)
            assert all(map(np.array_equal, arrays, expected))
            for key in ("active", "alive", "action_mask", "done", "episode_return"):
                assert np.array_equal(ours[key], info[key]), key


def test_the_original_repeats_its_games_for_any_seed():
    check_env(original.small, steps=40, seed=0)  # some of the envs' seeds are above 2**31


def test_the_original_refuses_what_would_abort_open_spiel():
    with pytest.raises(ValueError, match="hand_size=2 or less"):
        original.Original(colors=1, players=5)


def test_scenes_are_read_through_the_shimmy_env_in_pettingzoos():
    env = pettingzoo_hanabi.env()
    with pytest.raises(ValueError, match="has been reset"):
        scene_of(env.unwrapped.hanabi_env)
    env.reset(seed=1)
    env.step(5)
    with marlcore.make("hanabi") as twin:
        obs = twin.reset(options={"scene": scene_of(env.unwrapped.hanabi_env)})[0]
    assert np.array_equal(obs[0, 1], env.observe("player_1")["observation"])


def test_other_states_are_refused():
    with pytest.raises(TypeError, match="tic_tac_toe has no compiled twin"):
        scene_of(pyspiel.load_game("tic_tac_toe").new_initial_state())
    with pytest.raises(ValueError, match="waiting for a card"):
        scene_of(pyspiel.load_game("hanabi").new_initial_state())
