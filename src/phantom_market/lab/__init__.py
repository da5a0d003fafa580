"""The trainer: learners, training runs, evaluations and studies, on one machine or a cluster."""
