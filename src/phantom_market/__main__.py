"""Running `python -m phantom_market` is the same as running the `phantom` command."""

from phantom_market.cli.main import run_as_program

if __name__ == "__main__":
    run_as_program()
