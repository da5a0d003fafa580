"""What both products need: errors, options, the console, tables, safe writes and the formulas of demand."""
