"""Supplies the compiled loop with the inputs of its steps."""
