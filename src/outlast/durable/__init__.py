"""What a body sees. It only issues commands, so nothing here needs a database."""
