"""Jobs that join the stages: the demo, ablations and the report."""
