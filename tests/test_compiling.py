"""The cache of compiled code, and work that need not be done."""

import os
from pathlib import Path

import jax
import numpy as np

from phantom_market.core import compiling
from phantom_market.market import noise


def test_a_torn_entry_is_a_miss_and_the_oldest_go_first(monkeypatch):
    monkeypatch.setattr(compiling, "MOST_BYTES", 250)
    cache = compiling.CompiledCode("cache")
    for age, key in enumerate("abc"):
        cache.put(key, key.encode() * 100)
        os.utime(f"cache/{key}.code", (age, age))
    assert cache.get("a") == b"a" * 100
    cache = compiling.CompiledCode("cache")
    assert sorted(path.stem for path in Path("cache").iterdir()) == ["a", "c"]
    Path("cache/c.code").write_bytes(Path("cache/c.code").read_bytes()[:50])
    assert cache.get("c") is None
    cache.put("c", b"whole")
    assert cache.get("c") == b"whole"


def test_the_default_folder_is_private_and_a_run_can_do_without_it(monkeypatch, capsys):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: Path("home", name))
    assert Path(compiling._users_own()).stat().st_mode & 0o777 == 0o700
    Path("file").touch()
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: Path("file", name))
    assert compiling._users_own() == compiling.OFF
    assert "PHANTOM_COMPILE_CACHE" in capsys.readouterr().err
    compiling.CompiledCode("file/below").put("a", b"a")


def test_hashed_keys_give_independent_normal_draws():
    first, second = jax.random.split(noise.hashed_key(np.array([1, 2], np.uint32)))
    draws = np.array([jax.random.normal(key, (20_000,)) for key in (first, second, jax.random.fold_in(first, 1))])
    np.testing.assert_allclose(np.cov(draws), np.eye(3), atol=0.04)
    np.testing.assert_allclose(draws.mean(axis=1), 0, atol=0.03)
