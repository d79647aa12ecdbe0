"""Option pricers, their surrogates, and portfolio risk from them."""
