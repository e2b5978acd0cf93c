"""Who may call a server: keys, people's tokens, staff's sign-ins, and their rights."""
