# Keys that limit it to some variables: regular expressions, searched in their paths.
match: null
exclude: null
