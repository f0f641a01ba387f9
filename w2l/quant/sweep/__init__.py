"""Learning without labels, one block after another, for every scheme."""
