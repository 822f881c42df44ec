# Write only the run folder. `runner sync` can upload it later.
{}
