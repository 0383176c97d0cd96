"""Model providers: the common interface, the registry and one module for each model API."""
