"""Pricing, admission and settlement, and the one walk over tiers that both doors share."""
