"""A Dask cluster under mutual TLS: its key, its processes, and joining it. Dask is loaded when used."""
