"""Which classes will fail, why, and what helps. docs/diagnosis.md has the methods.

    scores, and the kNN graph  →  a step for each method (`steps`)  →  tables  →  `classes`

Each step runs on a worker, reads the saved graph, and gives figures or the entries of a table.
"""
