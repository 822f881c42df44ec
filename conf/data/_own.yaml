# Keys that only a user's own source takes.
read_ahead: auto
