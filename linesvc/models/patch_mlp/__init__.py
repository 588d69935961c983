"""MLP ensembles on patch features."""
