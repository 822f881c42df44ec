# Keys that every data source takes.
val_fraction: 0.2
split_seed: 0
normalize: true
group_duplicates: true
class_weight: none
