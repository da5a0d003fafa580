"""The one evaluator, the markets that it plays, and the commands `evaluate` and `collect`."""
