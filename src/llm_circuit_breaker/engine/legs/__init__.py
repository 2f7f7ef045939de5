"""One module for each way of reaching a tier over HTTP."""
