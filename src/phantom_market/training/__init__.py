"""One training run, for every learner: its files, its evaluations, its devices and its trackers."""
