"""What both trainers share: the opened data, its checks, checkpoints, and the end of a fit."""
