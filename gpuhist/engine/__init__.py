"""The engine knows windows, threads and Dask, and nothing of methods."""
