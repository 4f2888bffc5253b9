"""One fit under an `l1` penalty, or one path of them. `search.py` outlines the method."""
