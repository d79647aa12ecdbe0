"""The parts of `VolatilitySmile`: its quotes, its shape, and the arbitrage-free surface of a fit."""
