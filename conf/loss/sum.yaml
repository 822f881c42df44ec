# Several losses, each with its own weight: 'loss=[mse,mae]' loss.terms.mae.weight=0.5
_target_: null
terms: null
