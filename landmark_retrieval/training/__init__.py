"""Training. A triplet goes from its pool to a gradient through these files, in this order:

    pools             draws a round's photos; `place_pools` does so from positions
    pool_descriptors  describes them with the present model
    mining            picks the triplets
    rounds            groups them into steps
    loader            reads and augments a step's photos
    optimiser_step    runs the network and the loss of `losses`, and updates the weights

`trainer` is the loop around them, and `training_run` is what comes before and after the loop.
"""
