"""`.layout` files: their prices, times and starts, and how bad ones are refused."""

import pytest
from numpy.testing import assert_array_equal

import marlcore

GRID = '''"grid": """XXPXXX
               O1  2D
               T    X
               XXSXXX"""'''
OOO, OT = {"ingredients": ["onion"] * 3}, {"ingredients": ["tomato", "onion"]}
BY_INGREDIENT = {"onion_value": 9, "tomato_value": 4, "onion_time": 5, "tomato_time": 3}
OF_2019 = {"start_order_list": None, "num_items_for_soup": 3, "delivery_reward": 30, "cook_time": 8}


def layout(**keys):
    return "{\n" + ",\n".join([GRID, *(f"{k!r}: {v!r}" for k, v in keys.items())]) + "\n}\n"


def price_and_time(env, soup):
    """Start the pot with that soup in it, wait, plate it and serve it."""
    pot, other = {"position": [2, 0], "item": soup}, {"position": [4, 2]}
    env.reset(options={"scene": {"cooks": [{"position": [2, 1]}, other], "items": [pot]}})
    time = env.step([[5, 4]])[0][0, 0, 2, 0, 20] + 1
    waiter = {"position": [2, 2], "facing": "south", "holding": soup}
    env.reset(options={"scene": {"cooks": [waiter, other]}})
    return env.step([[5, 4]])[1][0, 0], time


@pytest.mark.parametrize(
    ("keys", "keywords", "expected"),
    [
        ({}, {}, {"O": (20, 20), "OTT": (20, 20)}),
        ({"start_all_orders": [OOO], **BY_INGREDIENT}, {}, {"OOO": (27, 15), "OT": (0, 8)}),
        ({"start_bonus_orders": [OT], **BY_INGREDIENT}, {}, {"OT": (26, 8), "T": (4, 3)}),
        ({"start_bonus_orders": [OT], "order_bonus": 1.5}, {}, {"OT": (30, 20)}),
        (
            {"start_all_orders": [OT, OOO], "recipe_values": [7, 0], "recipe_times": [9, 40]},
            {},
            {"OT": (7, 9), "OOO": (0, 40), "TT": (0, 20)},
        ),
        ({"delivery_reward": 5, "cook_time": 2}, {}, {"TT": (5, 2)}),
        (OF_2019, {}, {"OOO": (30, 8), "TTT": (30, 8), "OOT": (0, 8)}),
        (OF_2019, {"old_dynamics": False}, {"O": (0, 8)}),
        (BY_INGREDIENT, {"cook_time": 20}, {"OOO": (27, 20)}),
        (BY_INGREDIENT, {"onion_value": 1}, {"OOT": (6, 13)}),
        (BY_INGREDIENT, {"delivery_reward": 1}, {"OOT": (1, 13)}),
        (BY_INGREDIENT, {"orders": {"T": 2}}, {"T": (2, 3), "O": (0, 5)}),
        (BY_INGREDIENT, {"cook_times": {"T": 2}}, {"T": (4, 2), "O": (9, 5)}),
        (BY_INGREDIENT, {"old_dynamics": True}, {"OOT": (22, 13)}),
    ],
)
def test_prices_and_times(keys, keywords, expected):
    env = marlcore.make("overcooked", kitchen=layout(**keys), **keywords)
    assert {soup: price_and_time(env, soup) for soup in expected} == expected


def test_a_layout_however_it_is_given_is_the_same_game(tmp_path):
    text, file = layout(start_all_orders=[OOO], **BY_INGREDIENT), tmp_path / "mine.layout"
    file.write_bytes(("\ufeff# Mine\n\n" + text).replace("\n", "\r\n").encode())
    env = marlcore.make("overcooked", kitchen=text)
    env.reset(seed=0)
    assert {env.step(env.scripted_actions())[1][0, 0] for _ in range(150)} == {0, 27}
    plan = "XXPXXX|O1  2D|T    X|XXSXXX"
    for keywords in (
        {"kitchen": file},
        {"kitchen": str(file)},
        {"layout": str(file)},
        {"kitchen": "\n  " + text},
        {"kitchen": "\ufeff" + text.replace("\n", "\r")},
        {"kitchen": {"grid": plan, "start_all_orders": [OOO], **BY_INGREDIENT}},
        {"kitchen": plan, **BY_INGREDIENT},
    ):
        marlcore.make("overcooked", **keywords).restore(env.snapshot())


def test_a_layout_of_2019_has_its_rules():
    assert marlcore.make("overcooked", kitchen=layout(**OF_2019)).get_attr("old_dynamics")[0]


def test_the_shaped_rewards_of_a_layout():
    shaping = {"PLACEMENT_IN_POT_REW": 1, "DISH_PICKUP_REWARD": 10, "SOUP_PICKUP_REWARD": 100}
    text = layout(start_all_orders=[OOO], rew_shaping_params=shaping | {"POT_DISTANCE_REW": 0})
    env = marlcore.make("overcooked", kitchen=text)
    env.reset(seed=0)
    infos = [env.step(env.scripted_actions())[4] for _ in range(150)]
    assert {paid for info in infos for paid in info["env"]["shaped_reward"][0]} == {0, 1, 10, 100}


def test_every_episode_begins_at_the_start_state():
    def soup(*position):
        parts = [{"name": "onion"}, {"name": "tomato"}]
        return {"name": "soup", "position": position, "_ingredients": parts}

    state = {
        "players": [
            {"position": [3, 2], "orientation": [-1, 0], "held_object": {"name": "dish"}},
            {"position": [1, 2], "orientation": [0, 1], "held_object": None},
        ],
        "objects": [soup(1, 0) | {"cooking_tick": 8}, soup(2, 0) | {"cooking_tick": 3}],
        "all_orders": [OT],
    }
    text = layout(start_all_orders=[OOO], start_state=state, **BY_INGREDIENT)
    env = marlcore.make("overcooked", kitchen=text, max_episode_steps=1)
    first, (scene,) = env.reset(seed=0)[0], env.call("get_scene")
    assert scene["cooks"][0] == {"position": [3, 2], "facing": "west", "holding": "dish"}
    assert scene["items"] == [
        {"position": [1, 0], "item": "OT"},
        {"position": [2, 0], "item": "OT", "steps_left": 5},
    ]
    assert_array_equal(env.step([[0, 0]])[0], first)
    assert_array_equal(env.reset(options={"scene": scene})[0], first)
    seats = marlcore.make(
        "overcooked", 32, kitchen=text, shuffle_seats=True, max_episode_steps=1
    ).reset(seed=0)[0]
    assert {one.tobytes() for one in seats} == {first[0].tobytes(), first[0, ::-1].tobytes()}
    assert price_and_time(marlcore.make("overcooked", kitchen=text), "OT") == (13, 8)
    other = layout(start_all_orders=[OT], **BY_INGREDIENT)
    with pytest.raises(ValueError, match="setting start"):
        marlcore.make("overcooked", kitchen=other, max_episode_steps=1).restore(env.snapshot())


def test_code_in_a_layout_is_not_run(tmp_path):
    trace = tmp_path / "ran"
    text = layout(order_bonus=2).replace(": 2", f": open({str(trace)!r}, 'w')")
    with pytest.raises(ValueError, match="line 6 of the layout gives 'order_bonus' by code"):
        marlcore.make("overcooked", kitchen=text)
    marlcore.make("overcooked", kitchen=text, order_bonus=3)
    assert not trace.exists()


@pytest.mark.parametrize(
    ("kitchen", "message"),
    [
        ("missing.layout", "cannot read the kitchen 'missing.layout'"),
        (layout()[:-2], "not a Python dict.*never closed"),
        ("{1, 2}", "not a Python dict"),
        ("{" * 5000, "not a Python dict"),
        ("{1: " + "-" * 50_000 + "1}", "not a Python dict"),
        ("{**{}}", "key that is not in quotes"),
        ("{" + " " * 100_000 + "}", "at most 100,000 characters"),
        ("{}", "lacks 'grid'"),
        (layout().replace("2", " "), "two cooks"),
        (layout().replace("T ", "T3"), "two cooks"),
        (layout(onion_valeu=1), "Did you mean 'onion_value'"),
        (layout(onion_value=1), "both onion_value and tomato_value"),
        (layout(cook_time=1, **BY_INGREDIENT), "cook_time or onion_time, not both"),
        (layout(cook_time=256), "at most 255"),
        (layout(delivery_reward="20"), "delivery_reward must be a number"),
        (layout(start_all_orders=[OT], recipe_values=[1, 2]), "recipe_values.*must have 1"),
        (layout(start_all_orders=[OT, OT]), "a soup twice"),
        (layout(start_all_orders=[{"ingredients": ["onions"]}]), "Did you mean 'onion'"),
        (layout(start_all_orders=[OOO], start_bonus_orders=[OT]), "'OT' is not among"),
        (layout(num_items_for_soup=4), "pots hold 3"),
        (layout(start_order_list=["onion"]), "never run out"),
        (layout(start_state={"objects": []}), "start_state is not as.*players"),
        (layout(rew_shaping_params={"DISH_PICKUP": 1}), "Did you mean 'DISH_PICKUP_REWARD'"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_layouts(kitchen, message):
    with pytest.raises((ValueError, TypeError), match=message):
        marlcore.make("overcooked", kitchen=kitchen)


def test_an_empty_file_is_named(tmp_path):
    (path := tmp_path / "mine.layout").write_text("\n")
    with pytest.raises(ValueError, match=r"mine\.layout' is an empty file"):
        marlcore.make("overcooked", kitchen=path)
