"""Robust losses and standard errors, for any kernel."""
