// Left empty: device.h has all that the kernels take from this header of CuPy's.
