"""The hot loops, their NumPy twins and the threads that run them."""
