"""One short declaration per model."""
