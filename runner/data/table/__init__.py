"""Tables: reading them as people save them, and turning columns into features."""
