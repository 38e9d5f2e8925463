"""Targets, and what is known of the hardware behind them."""
