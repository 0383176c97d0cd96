"""Entry points and composition. This is the only package that imports all the others."""
