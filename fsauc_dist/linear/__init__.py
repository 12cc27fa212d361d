"""The linear model, trained by FSAUC. Start at `fit.py`."""
