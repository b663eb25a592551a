"""From C sources and objects to a shared library, and from libraries to a wheel's tag."""
