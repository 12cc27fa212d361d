"""Rows as small integer codes that stay on the workers, and sums over them."""
