"""Data of any size as sums that merge: plain, by stratum or by period, and safe to save."""
