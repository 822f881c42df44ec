# Run every combination of the swept values.
{}
