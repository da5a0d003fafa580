"""Carries out one training run for any learner, with its files, evaluations, devices and trackers."""
