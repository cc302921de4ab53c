"""Passes over all the pixels of an array, a Dask array, files or a table of counts."""
