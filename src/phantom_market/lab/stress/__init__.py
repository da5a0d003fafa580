"""`stress`, which searches for the markets in which a policy loses most to a simple rule."""
