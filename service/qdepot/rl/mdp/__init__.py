"""Finite Markov decision processes: the sparse model, reachability analysis and sampling."""
