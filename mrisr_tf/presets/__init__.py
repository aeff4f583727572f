"""The models that ship in the package, a directory each."""
