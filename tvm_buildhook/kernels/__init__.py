"""From kernel sources to compiled units.

`client` and `model` run in the build's own process and never import tvm. The rest runs in the worker.
"""
