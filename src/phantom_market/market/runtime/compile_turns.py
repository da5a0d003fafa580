"""No longer needed: JAX's own cache has no turns. Run the block without `taking_turns`, and delete this module."""

import contextlib

taking_turns = contextlib.nullcontext
