"""The command line. Nothing here imports a numerical library until a command runs."""
