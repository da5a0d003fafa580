"""Each product loads only what it needs."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import FIXTURES

import phantom_market as pm

pytestmark = pytest.mark.process


def loaded_by(code):
    """The modules that `code` adds to those of a fresh interpreter."""
    script = (
        f"import json, sys\nbefore = set(sys.modules)\n{code}\nprint(json.dumps(sorted(set(sys.modules) - before)))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def test_recommend_and_review_load_neither_jax_nor_the_trainer():
    shutil.copytree(FIXTURES / "ledger1_trial", ".", dirs_exist_ok=True)
    modules = loaded_by(
        "from phantom_market.cli import main\n"
        "assert main('review sales.csv --report r.html'.split()) == 0\n"
        "assert main('recommend sales.csv --out p.csv --report p.html --policy pretrained'.split()) == 0"
    )
    assert "phantom_market.retail.pages.price_page" in modules
    forbidden = ("jax", "flax", "brax", "phantom_market.lab", "phantom_market.market")
    assert [name for name in modules if name.startswith(forbidden)] == []


def test_a_pricer_loads_only_numpy():
    modules = loaded_by(
        "import phantom_market as pm\n"
        "pricer = pm.Pricer(prices=[10], unit_cost=5, rules={'min_margin': 0.2})\n"
        "pricer.step([3])\n"
        "pricer.save('p.json')\n"
        "pm.Pricer.load('p.json')"
    )
    packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    # NumPy's generators are written in Cython, which registers modules of its own.
    assert {name for name in packages if not name.startswith(("cython", "_"))} == {"numpy", "phantom_market"}


def test_the_type_stubs_name_the_public_names_where_they_are():
    stubs = re.findall(r"from phantom_market\.(\S+) import (\w+)", Path(pm.__file__ + "i").read_text())
    assert {name: module for module, name in stubs} == pm._MODULES
