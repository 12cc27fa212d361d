"""Mathematics on arrays. Nothing here knows of files, tables or clusters."""
