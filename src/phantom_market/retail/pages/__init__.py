"""What a shop is shown of a price list or a review, in the terminal and as a page."""
