import scheduled


def kernels(target):
    is_dsp = target.kind.name == "hexagon"
    return {"add": scheduled.add(parallel=True, staged=is_dsp, pipelined=is_dsp)}
