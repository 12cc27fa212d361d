"""The trainer of models made of tables."""
