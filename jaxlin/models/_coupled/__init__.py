"""`Cox` and `Ordinal`, whose rows are coupled by risk sets or by cutpoints."""
