"""Adjustments. Each maps a `Problem` to a `Problem` with an effect of no interest taken out."""
