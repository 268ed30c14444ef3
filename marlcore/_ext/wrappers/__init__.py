"""The kernels of the wrappers, for passes over the data that NumPy makes slowly."""
