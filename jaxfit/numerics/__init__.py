"""Building blocks for the mathematics of one series. Nothing here imports the rest of jaxfit."""
