def c_source(*a): return {}
