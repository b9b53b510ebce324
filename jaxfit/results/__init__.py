"""What a fit returns: statuses, statistics, curves and their display."""
