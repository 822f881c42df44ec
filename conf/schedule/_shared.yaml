# Keys that every schedule takes.
warmup: 0
