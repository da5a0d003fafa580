"""Running `python train.py ARGS` is the same as running `phantom train ARGS`. Try `--smoke` or `--help`."""

import sys

from phantom_market.cli.main import run_as_program

if __name__ == "__main__":
    run_as_program(["train", *sys.argv[1:]])
