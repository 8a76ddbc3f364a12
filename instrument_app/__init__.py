"""photoncat: the control program of a photon-pair imaging bench. `api` holds its functions."""
