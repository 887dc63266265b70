"""Finding and pairing cases, and deriving the plan from them."""
