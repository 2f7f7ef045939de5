"""The providers' formats: request facts, usage, errors, framing and translation. No I/O."""
