"""The scripted policies, and the drawings."""

import numpy as np
import pytest

import marlcore
from tests.games.particles.originals import by_group, either_actions, every_game, in_layout

#: The groups that play together, where not everyone does.
TEAMS = {
    "adversary": [["adversary"], ["agent"]],
    "push": [["adversary"], ["agent"]],
    "crypto": [["eve"], ["bob", "alice"]],
    "tag": [["adversary"], ["agent"]],
    "world_comm": [["leadadversary", "adversary"], ["agent"]],
}


def returns(env, scripted):
    """`[env, agent]` for an episode in which those groups follow the script, and others chance."""
    env.reset(seed=0)
    for _ in range(25):
        actions, script = (by_group(env, a) for a in (env.sample_actions(), env.scripted_actions()))
        info = env.step(in_layout(env, actions | {group: script[group] for group in scripted}))[4]
    return info["episode_return"]


@every_game
@either_actions
def test_each_side_of_the_script_is_clearly_better_than_chance(name, continuous):
    env = marlcore.make(name, 400, num_threads=1, continuous_actions=continuous)
    for team in TEAMS.get(name, [list(env.groups)]):
        # Random hunters hardly trouble anyone, so prey are tried against the script.
        rivals = set(env.groups) - set(team) if name in ("tag", "world_comm") else set()
        rivals = rivals if team == ["agent"] else set()
        gain = returns(env, [*team, *rivals]) - returns(env, rivals)
        gain = gain[:, env.groups[team[0]]].mean(1)
        assert gain.mean() > 6 * gain.std() / np.sqrt(len(gain)), team


@every_game
def test_a_part_of_a_batch_has_its_share_of_the_script(name):
    env = marlcore.make(name, 4, layout="padded")
    env.reset(seed=0)
    env.step(env.sample_actions())
    assert env.split(2)[1].scripted_actions().tolist() == env.scripted_actions()[2:].tolist()


@pytest.mark.parametrize(("to_scale", "ratio"), [(True, 1 / 4), (False, 1)])
def test_discs_shrink_with_the_view_unless_rescaling_is_off(to_scale, ratio):
    env = marlcore.make("spread", N=1, render_mode="rgb_array", dynamic_rescaling=to_scale)
    areas = []
    for x in (1.1, 2.4):  # the second view is twice as wide
        env.reset(options={"scene": {"positions": [[x, 0]], "landmarks": [[-0.5, 0]]}})
        red, _, blue = np.moveaxis(env.render()[0].astype(int), -1, 0)
        areas.append((red > blue + 50).sum())  # the yellow landmark
    assert areas[1] / areas[0] == pytest.approx(ratio, rel=0.2)
