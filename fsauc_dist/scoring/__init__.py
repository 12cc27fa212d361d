"""Using a model on data: exact metrics, and scores written as Parquet."""
