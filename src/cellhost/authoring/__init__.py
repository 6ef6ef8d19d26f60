"""Templates for new cells, and the rules for a model's changes to a home's cells."""
