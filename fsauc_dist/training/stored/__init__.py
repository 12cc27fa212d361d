"""Readers of the checkpoints that earlier releases wrote."""
