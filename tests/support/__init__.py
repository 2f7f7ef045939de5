"""Mock providers, real servers and small helpers that the tests share."""
