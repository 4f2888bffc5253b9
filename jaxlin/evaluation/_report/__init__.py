"""The figures of a paper, with intervals from a jackknife of the whole validation."""
