"""The ledger of a shop's price lists: its file, finding it, and matching its lists to the sales."""
