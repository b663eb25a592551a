"""Kernels that lean on what differs between platforms."""
