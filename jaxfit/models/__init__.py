"""One module for each `fit_*`: its signature, its kernel for one series and its result type."""
