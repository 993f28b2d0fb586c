"""Compiling a project, and running it on the host or on an emulated core."""
