"""The jobs that commands do, as functions."""
