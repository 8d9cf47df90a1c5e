"""Running annotated IR on numpy, with the execution masks that the hardware would have.

`translate` turns a kernel into straight-line segments of numpy operations, `machine` runs them on batches of waves, and
`launch` binds the arguments and gathers the counts. Internal to hotfold.
"""
