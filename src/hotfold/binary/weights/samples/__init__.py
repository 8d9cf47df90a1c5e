"""Edge counts from samples, which say only how long each block took, and miss most blocks that ran.

`sketch` turns the sampled functions into arrays, and `outcomes` replays the samples that came with registers. From
both, `features` describes each block. The `model` estimates its count and which way it branches, and then does so
again with `hints` from similar code. `flow` makes the result add up, and `inference` drives these.
"""

from hotfold.binary.weights.samples.inference import COUNT_PER_SAMPLE, edges_from_samples

__all__ = ["COUNT_PER_SAMPLE", "edges_from_samples"]
