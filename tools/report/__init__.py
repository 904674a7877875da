"""One offline HTML page about a compiled model."""
