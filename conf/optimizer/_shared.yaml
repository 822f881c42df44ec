# Keys that every optimizer takes.
lazy: false
