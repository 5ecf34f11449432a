"""How rows were collected, and the problem that they pose: the first stage of every test."""
