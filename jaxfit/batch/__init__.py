"""From any input to clean samples, and from one series to a batch. Nothing here knows a model."""
