"""Checkpoints of earlier formats, as the records that today's trainers load."""
