"""Arrays on the host as plain memory, whichever library they come from."""
