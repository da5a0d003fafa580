"""Markets files and behaviour files."""
