# cross_entropy for text or up to 20 distinct whole numbers, else mse.
_target_: null
