"""Linear FSAUC: census → pilot → stages → refine → calibrate."""
