"""From tables to numbers: sources give Arrow batches, and an encoding turns them to rows."""
