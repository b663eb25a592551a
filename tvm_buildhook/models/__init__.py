"""Models: from a file or a Relax function to steps over ordinary units.

An importer calls `operators`, which describe each tensor by a formula and record it in a graph. Then:

    last_position  cuts down the outputs of which a caller wants only that
    state          keeps paired inputs and outputs in a state, where a cache grows in place
    packing        stores weights in the order in which a CPU takes them
    fusion         decides which formulas share a kernel
    kernels        writes each group as an unscheduled PrimFunc
    lowering       turns the graph into steps
    memory         gives the intermediate tensors their storage
    entries        makes the entry, with units for each level

`models` does that for each model of a module.
"""
