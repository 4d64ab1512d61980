"""The Hierarchical Attention Network, and its one-level case, UpDown."""
