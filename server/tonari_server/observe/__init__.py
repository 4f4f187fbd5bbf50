"""What an operator sees: metrics, logs, health and live recall."""
