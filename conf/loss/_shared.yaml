# Keys that every loss takes.
weight: 1.0
