"""Tables of counts whose rows are drawn from Dirichlet(concentration x base)."""
