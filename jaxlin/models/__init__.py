"""The model families, each with its formulas and its shortcut."""
