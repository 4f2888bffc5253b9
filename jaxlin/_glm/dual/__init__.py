"""Wide sparse rows, through their inner products alone."""
