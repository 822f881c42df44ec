"""One update, from a loss function to new weights. docs/gradients.md gives the order."""
