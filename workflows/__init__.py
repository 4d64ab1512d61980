"""Jobs that run both stages: the demo and the ablations."""
