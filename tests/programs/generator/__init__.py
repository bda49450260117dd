"""Random programs, built one statement at a time while eager PyTorch runs them.

Each block of memory carries a *slack*: 0 while only exact ops produced it, so that every backend
must give eager's values; the epsilon of the coarsest dtype once an op that may round differently
has; and infinity if a discontinuous op then consumed it, so that only replay can be compared.
"""
