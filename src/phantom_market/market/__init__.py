"""The market model: its fields, parts and curves, its books, and the oracle. No Brax."""
