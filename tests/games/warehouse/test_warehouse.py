"""`warehouse` by itself: requests, state, floor plans, refusals and snapshots."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import chisquare

import marlcore
from marlcore.testing import check_env
from tests.support.grid_twins import assert_edited_snapshots_are_safe, mean_return

NOOP, FORWARD, LEFT, RIGHT, TOGGLE_LOAD = range(5)
PLAN = "xxx\nx..\n.g."
CARRIER = {"x": 1, "y": 1, "heading": "down", "carrying": True}
SHELVES = [{"x": 1, "y": 1, "requested": True}, *({"x": x, "y": 0} for x in range(3))]
SCENE = {"robots": [CARRIER, {"x": 2, "y": 2, "heading": "left"}], "shelves": SHELVES}


def small(count=1, **settings):
    return marlcore.make("warehouse", count, floor_plan=PLAN, **settings)


def test_a_delivery_opens_a_request_for_any_other_shelf():
    env = small(3000)
    env.reset(seed=0, options={"scene": SCENE})
    _, reward, *_, info = env.step(np.full((3000, 2), FORWARD))  # the lower index has the way
    assert (reward == [1, 0]).all() and (info["env"]["deliveries"] == 1).all()
    robots, shelves = info["state"][:, :16], info["state"][:, 16:].reshape(-1, 3, 3)
    assert (robots == [1, 2, 1, 0, 1, 0, 0, 0, 2, 2, 0, 0, 0, 1, 0, 0]).all()
    assert (shelves[:, 1:] == [[0, 0, 0], [0, 1, 0]]).all()
    assert (np.sort(shelves[:, 0]) == [1, 1, 2]).all()
    assert chisquare((shelves[:, 0] == 2).sum(0)).pvalue > 1e-4


def test_time_truncates_and_inactivity_terminates():
    for settings, flags in (({"max_steps": 9}, (0, 1)), ({"max_inactivity_steps": 5}, (1, 0))):
        env = small(**settings)
        env.reset(options={"scene": SCENE | {"episode_steps": 7, "inactive_steps": 3}})
        assert not env.step([[NOOP, NOOP]])[4]["done"].any()
        assert tuple(flag.all() for flag in env.step([[NOOP, NOOP]])[2:4]) == flags


@pytest.mark.parametrize("settings", [{"max_steps": None}, {"max_episode_steps": 600}])
def test_the_time_limit_can_be_lifted(settings):
    env = small(**settings)
    env.reset(seed=0)
    assert not any(env.step([[NOOP, NOOP]])[4]["done"][0] for _ in range(510))


def test_headings_and_loads_are_drawn_in_their_robots_cells():
    layers = ["agent_direction", "agent_load"]
    env = small(observation_type="image", image_observation_layers=layers, sensor_range=1)
    robots = [CARRIER | {"heading": "up"}, {"x": 2, "y": 1, "heading": "left"}]
    image = env.reset(options={"scene": SCENE | {"robots": robots}})[0][0, 0]
    assert image[:, 1].tolist() == [[0, 1, 3], [0, 1, 0]] and not image[:, ::2].any()


@pytest.mark.parametrize(("name", "least"), [("tiny-2ag", 20), ("tiny-4ag", 35), ("small-4ag", 20)])
def test_the_script_delivers(name, least):
    env = marlcore.make(f"rware-{name}-v2", 16)
    assert (
        mean_return(env, env.scripted_actions) > least > 20 * mean_return(env, env.sample_actions)
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"layout": "grouped"},
        {"layout": "padded", "msg_bits": 2},
        {"observation_type": "dict", "sensor_range": 0},
        {"observation_type": "image_dict", "action_repeat": 3},
    ],
)
def test_the_contract_of_a_batch(settings):
    check_env(small(3, max_steps=20, **settings))


def test_the_count_of_requests_can_change_between_episodes():
    env = marlcore.make("warehouse", 3)
    options = [{"request_queue_size": 31}, {"request_queue_size": 0}, None]
    assert (env.reset(options=options)[1]["state"][:, 16:] == 2).sum(1).tolist() == [31, 0, 2]
    with pytest.raises(ValueError, match="at most 31"):
        env.set_options({"request_queue_size": 32})


@pytest.mark.parametrize(
    "text", ["XXX\r\nX..\r\n.G.\r\n", "\ufeff\n  x x x\n\n\tx\t.\t.\n . g . \n\n", "xxx\rx..\r.g."]
)
def test_a_plan_is_the_same_game_however_it_is_saved(text):
    env, same = small(), marlcore.make("warehouse", floor_plan=text, request_queue_size=2)
    env.reset(seed=0)
    same.restore(env.snapshot())
    assert same.call("get_scene") == env.call("get_scene")


@pytest.mark.parametrize(
    ("given", "nearest"),
    [
        ("rware-tiny-4ag-v1", "rware-tiny-4ag-v2"),
        ("rware-smal-hard-4ag-v2", "rware-small-4ag-hard-v2"),
        ("rware-img-nd-Large-3agents-esy", "rware-img-Nd-large-3ag-easy-v2"),
        ("rware-2x5-4ag-globl-v2", "rware-2x5-8h-4ag-4req-global-v2"),
    ],
)
def test_a_bad_id_names_the_nearest(given, nearest):
    with pytest.raises(ValueError, match=f"Did you mean '{nearest}'"):
        marlcore.make(given)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shelf_columns": 4}, "such as 3 or 5"),
        ({"shelf_rows": 20, "column_height": 20}, "422 cells high"),
        ({"floor_plan": "xxx\n\nx,g"}, "line 3 of the floor plan has ','"),
        ({"floor_plan": "xxx\nxg"}, "line 2 of the floor plan has 2 cells"),
        ({"floor_plan": "xxx"}, "no goal"),
        ({"floor_plan": " "}, "no goal"),
        ({"floor_plan": ""}, "no goal"),
        ({"layout": ""}, "no goal"),
        ({"layout": "xxx\nxg"}, "line 2 of the floor plan has 2 cells"),
        ({"layout": "paded"}, "Did you mean 'padded'"),
        ({"layout": PLAN, "floor_plan": PLAN}, "not both"),
        ({"floor_plan": "..g"}, "no shelf"),
        ({"floor_plan": "xg", "n_agents": 3}, "3 robots do not fit"),
        ({"reward_type": "twostage"}, "Did you mean 'two_stage'"),
        ({"image_observation_layers": ["shelfs"]}, "Did you mean 'shelves'"),
        ({"image_observation_layers": []}, "at least 1"),
        ({"max_steps": 1.5}, "max_steps must be an integer"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        marlcore.make("warehouse", **settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"robots": [CARRIER]}, "robots must have 2 entries"),
        ({"robots": [CARRIER, CARRIER]}, "same cell as another robot"),
        ({"robots": [CARRIER, {"x": 3, "y": 0}]}, r"robots\[1\]'s x must be at most 2"),
        ({"robots": [CARRIER, {"x": 0, "y": 0, "heading": "rigth"}]}, "Did you mean 'right'"),
        ({"robots": [CARRIER, {"x": 0, "y": 2, "carrying": True}]}, "no shelf in its cell"),
        ({"robots": [CARRIER | {"has_delivered": True}, CARRIER]}, "two-stage"),
        ({"shelves": [*SHELVES, {"x": 1, "y": 2}]}, "x=1, y=2 is on a highway"),
        ({"shelves": SHELVES * 2}, "same cell as another shelf"),
        ({"shelves": SHELVES[:1]}, "not requested"),
        ({"floor_plan": "xxx\nxx.\n.g."}, "another floor_plan"),
    ],
)
def test_bad_scenes(change, message):
    with pytest.raises(ValueError, match=message):
        small().reset(options={"scene": SCENE | change})


@pytest.mark.parametrize("view", ["flattened", "dict", "image"])
def test_edited_snapshots(view):
    settings = {"n_agents": 3, "msg_bits": 1, "max_steps": 8, "render_mode": "rgb_array"}
    assert_edited_snapshots_are_safe(partial(small, 2, observation_type=view, **settings), 100)


def test_layout_is_rwares_floor_plan_or_the_batchs_layout():
    env = marlcore.make("rware-tiny-2ag-v2", layout=PLAN)
    env.reset(seed=0)
    assert env.call("get_scene")[0]["floor_plan"].split() == PLAN.split()
    assert small(layout="grouped").layout == "grouped"
