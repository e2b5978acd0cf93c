"""The API for workflow code. It only issues commands, so nothing here needs a database."""
