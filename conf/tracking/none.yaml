# Write only the run folder. `runner sync RUN` can upload it later.
{}
