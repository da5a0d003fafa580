"""A randomised trial of the price lists: who is held out, and what the others gained."""
