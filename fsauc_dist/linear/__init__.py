"""The trainer of linear models: FSAUC itself."""
