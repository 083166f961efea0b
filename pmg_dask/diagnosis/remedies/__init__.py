"""Changes to a model that are tried before they are recommended. docs/remedies.md has the methods.

    data → each of the `candidates` → `calibration` → `tuning` → `judging` → `choosing` → a remedy

Without held-out labels, `forecast` takes the place of calibration and tuning.
"""
