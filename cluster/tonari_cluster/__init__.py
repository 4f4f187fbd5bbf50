"""Runs the tasks of builds and jobs on every core, or on a Dask cluster."""
