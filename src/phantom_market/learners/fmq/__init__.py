"""FMQ, flow-map Q-guidance (arXiv:2605.12416): learn from logged prices, then improve online near them."""
