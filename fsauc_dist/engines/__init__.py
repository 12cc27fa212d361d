"""Where tasks run: threads, Dask or Ray. Engines know nothing of AUC."""
