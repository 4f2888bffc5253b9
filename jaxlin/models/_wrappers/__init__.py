"""Models that change the rows or the labels, and hand the work on to the model within."""
