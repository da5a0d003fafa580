PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup
# uv installs in seconds. pip takes over where only pip is set up to reach the packages.
install = $(BIN)/uv pip install --quiet --python $(BIN)/python $(2) -c constraints.txt -e '$(1)' \
	|| $(BIN)/python -m pip install --quiet -c constraints.txt -e '$(1)'

.PHONY: demo setup lint quick test bench pretrained transfer agents marketplace

demo: .venv/.product
	$(BIN)/python train.py --mode scaling --n_markets 100
	$(BIN)/python analysis/plot_run.py

setup: .venv/.dev

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# One product: make quick ONLY=retail, or ONLY=lab. Compiled code is kept from one run to the next.
TESTS_OF_retail := tests/retail tests/common
TESTS_OF_lab := tests/lab tests/market tests/shop tests/results
quick: lint
	PHANTOM_TEST_COMPILED=$(CURDIR)/.venv/compiled $(PYTEST) -m "not process" $(foreach one,$(ONLY),$(or $(TESTS_OF_$(one)),tests/$(one)))

test: lint
	$(PYTEST)

# Some of them: make bench ONLY="market training". Only the group race needs other trainers, and PyTorch.
bench: $(if $(filter race,$(or $(ONLY),race)),.venv/.bench,.venv/.dev)
	$(BIN)/python -m benchmarks $(ONLY)

# Trains the policy that the package ships again.
pretrained: .venv/.product
	$(BIN)/python -m benchmarks.lab.pretrain

# Scores in other people's markets. With real sales too: make transfer ORANGE_JUICE=dominicks_oj.csv
transfer: .venv/.product
	$(BIN)/python -m benchmarks.shop.transfer runs/published/wide/ppo.pkl $(if $(ORANGE_JUICE),--orange_juice "$(ORANGE_JUICE)")

# What shopping agents cost a shop: writes runs/agents/quotes.png, then trains six policies for study.png.
agents: .venv/.product
	$(BIN)/python -m benchmarks.lab.quotes_study
	$(BIN)/python -m benchmarks.lab.agents_study

# Whether prices rise or fall as agents compare sellers: writes runs/marketplace/marketplace.png.
marketplace: .venv/.product
	$(BIN)/python -m benchmarks.lab.marketplace_study

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt uv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/uv
	$(call install,.,--compile-bytecode)
	@touch $@

# The tests import little of these tools, so their bytecode is left for Python to write.
.venv/.dev: .venv/.product
	$(call install,.[dev])
	@touch $@

.venv/.bench: .venv/.dev
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[sb3]' rejax==0.1.3
	@touch $@
