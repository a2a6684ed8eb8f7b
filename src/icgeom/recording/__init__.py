"""Config → units of work → store."""
