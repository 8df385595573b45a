"""The versioned list of ops, cases, timed shapes and tolerances. `index` and `cases` need no torch."""
