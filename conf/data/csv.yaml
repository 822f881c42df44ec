# Your table: CSV, TSV, JSON lines, Parquet or a workbook. data.target names the column to predict.
_target_: runner.data.table.source.read
path: ???
target: null
val_path: null
test_path: null

# What the columns are for.
features: null
exclude: null
weight: null
group: auto
time: auto
text: auto

# Their types, where the inferred ones are wrong.
numbers: null
categories: null
dates: null
top_categories: null
match_case: auto

# How the file is written. Null means that it is worked out from the file.
header: true
separator: null
decimal: null
date_order: null
encoding: null
missing: null
max_megabytes: 1024
