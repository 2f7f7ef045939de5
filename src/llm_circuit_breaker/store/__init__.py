"""Where state lives: the ledger, and the store that processes share."""
