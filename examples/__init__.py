"""Your own part, policy, network, learner and population. docs/extending.md says how each is used."""
