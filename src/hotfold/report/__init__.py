"""Terminal and HTML views of plain result objects."""
