"""The ops. Importing one registers it with the factory."""
