"""What Gymnasium's users try first."""

import copy
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from helpers import WORLD

import phantom_market as pm

SHORT, HOLD, CLOCK = WORLD | {"episode_length": 2}, np.zeros((4, 3)), 45


@pytest.mark.filterwarnings("ignore:.*(render|spec|wrap)")
@pytest.mark.parametrize("action", ["continuous", "levels", "uniform"])
def test_the_gymnasium_adapter(action):
    from gymnasium.utils.env_checker import check_env

    env = pm.MarketGymEnv(pm.sample_markets(4, n_products=3), **WORLD | {"episode_length": 3}, action=action)
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    rise = np.full(env.action_space.shape, 8)
    assert [env.step(rise)[2:4] for _ in range(3)] == [(False, False), (False, False), (False, True)]
    for _ in range(30):
        env.step(rise)
    assert env.action_masks().sum() == {"continuous": 3, "levels": 15, "uniform": 5}[action]


def test_the_vector_adapter_resets_in_the_same_step():
    env = pm.MarketVectorEnv(4, **WORLD | {"episode_length": 2}, action="levels")
    first, _ = env.reset(seed=0)
    assert not env.step(env.action_space.sample())[4]
    obs, _, terminated, truncated, info = env.step(env.action_space.sample())
    assert obs in env.observation_space
    assert (truncated.all(), terminated.any(), env.action_masks().shape) == (True, False, (4, 27))
    assert (info["final_obs"][:, CLOCK] == 1).all()  # The clock.
    assert not obs[:, CLOCK].any()
    assert (env.reset(seed=0)[0] == first).all()


@pytest.mark.process
@pytest.mark.parametrize("imports", ["gymnasium, phantom_market", "phantom_market.gym, gymnasium"])
def test_the_id_is_registered_without_loading_jax(imports):
    code = f"import sys, {imports}\nprint(gymnasium.spec('Phantom-v0').id, 'jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "Phantom-v0 False\n"


@pytest.mark.process
def test_the_package_alone_does_not_load_gymnasium():
    code = "import sys, phantom_market\nsys.exit('gymnasium' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_make_renders_and_a_copy_goes_on_alike():
    env = gymnasium.make("phantom_market.gym:Phantom-v0", render_mode="rgb_array", **WORLD)
    env.reset(seed=0)
    assert (env.render().shape, env.render().dtype) == ((240, 320, 3), np.uint8)
    twin = copy.deepcopy(env)
    np.testing.assert_array_equal(env.step(np.ones(3))[0], twin.step(np.ones(3))[0])
    with pytest.raises(pm.InputError, match="rgb_array"):
        pm.MarketGymEnv(render_mode="human")


def test_next_step_mode_suits_gymnasiums_wrappers():
    shops = gymnasium.make_vec(
        "phantom_market.gym:Phantom-v0", 4, **SHORT, render_mode=None, autoreset_mode=AutoresetMode.NEXT_STEP
    )
    gymnasium.wrappers.vector.NormalizeObservation(shops).reset(seed=0)
    steps = [shops.step(HOLD) for _ in range(5)]
    assert [float(obs[0, CLOCK]) for obs, *_ in steps] == [0.5, 1, 0, 0.5, 1]
    assert [bool(step[3].all()) for step in steps] == [False, True, False, False, True]
    assert not steps[2][1].any()
    assert pm.MarketVectorEnv.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(shops)).step(HOLD)[0], shops.step(HOLD)[0])


def test_a_reset_mask_resets_only_its_own():
    shops = pm.MarketVectorEnv(
        4, n_products=3, n_sessions=30, max_episode_steps=2, autoreset_mode="Disabled", render_mode="rgb_array"
    )
    first, mask = shops.reset(seed=0)[0], np.array([True, False, False, True])
    before = shops.step(HOLD)[0]
    after = shops.reset(options={"reset_mask": mask})[0]
    assert after[:, CLOCK].tolist() == [0, 0.5, 0.5, 0]
    assert (after[1:3] == before[1:3]).all()
    assert (after[0] != first[0]).any()
    assert shops.step(HOLD)[3].tolist() == (~mask).tolist()
    with pytest.raises(gymnasium.error.ResetNeeded):
        shops.step(HOLD)
    assert shops.reset(options={"reset_mask": ~mask})[0][:, CLOCK].tolist() == [0.5, 0, 0, 0.5]
    assert len(shops.render()) == 4
    with pytest.raises(pm.InputError, match="4 booleans"):
        shops.reset(options={"reset_mask": [0, 3]})


def test_an_ended_shop_shows_its_last_step_until_it_is_reset_and_then_takes_the_seed(monkeypatch):
    monkeypatch.setattr("phantom_market.market.envs.frames.frames", lambda _, shops, *size: shops)
    shops, found = pm.MarketVectorEnv(4, **SHORT, autoreset_mode="disabled", render_mode="rgb_array"), []
    with pytest.raises(gymnasium.error.ResetNeeded):
        shops.action_masks()
    for seed in (0, 1):
        shops.reset(seed=seed)
        first = shops.render()[0].prices
        shops.step(HOLD)
        shops.step(HOLD - 1)
        assert shops.render()[0].clock == 2
        np.testing.assert_allclose(shops.render()[0].prices, np.maximum(0.8 * first, 10), rtol=1e-6)
        found.append(shops.reset(seed=7, options={"reset_mask": np.arange(4) < 3})[0][:3])
    np.testing.assert_array_equal(*found)
