def suits(x): return False
