"""What both trainers share: the opened data, progress, and the checks of its columns."""
