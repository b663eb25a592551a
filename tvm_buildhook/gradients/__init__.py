"""Derives a kernel's backward kernel, as formulas that are scheduled like any others.

rules       the chain rule within one formula, which gives each load its share of the gradient
subscripts  turns the shares round, into a formula for each element that was read
reverse     takes the stages from the last to the first, and writes the kernel
"""
