"""The public names, for editors and type checkers. `__init__.py` loads them on first use."""

from phantom_market.baselines import baseline as baseline
from phantom_market.cluster.jobs import Jobs as Jobs
from phantom_market.cluster.submission import submit as submit
from phantom_market.env import MarketEnv as MarketEnv
from phantom_market.errors import InputError as InputError
from phantom_market.errors import Interrupted as Interrupted
from phantom_market.errors import RunFailed as RunFailed
from phantom_market.experiments.benchmarking import benchmark as benchmark
from phantom_market.experiments.collecting import collect as collect
from phantom_market.experiments.evaluation import evaluate as evaluate
from phantom_market.experiments.searching import search as search
from phantom_market.experiments.sweeps import sweep as sweep
from phantom_market.files.datasets import Dataset as Dataset
from phantom_market.files.datasets import load_dataset as load_dataset
from phantom_market.files.runs import load_run as load_run
from phantom_market.fitting.auditing import audit as audit
from phantom_market.fitting.kernels import fit_behaviour as fit_behaviour
from phantom_market.fitting.sales import fit_sales as fit_sales
from phantom_market.fitting.simulation import simulate as simulate
from phantom_market.gym import MarketGymEnv as MarketGymEnv
from phantom_market.gym import MarketVectorEnv as MarketVectorEnv
from phantom_market.learners.fmq.agent import FMQ as FMQ
from phantom_market.learners.trained import load_policy as load_policy
from phantom_market.market.behaviour import Behaviour as Behaviour
from phantom_market.market.params import Market as Market
from phantom_market.market.params import make_market as make_market
from phantom_market.policy import Policy as Policy
from phantom_market.populations import Ranges as Ranges
from phantom_market.randomize import make_randomizer as make_randomizer
from phantom_market.randomize import sample_markets as sample_markets
from phantom_market.results.page import report as report
from phantom_market.training.api import train as train

__version__: str
