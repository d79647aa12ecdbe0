"""Long statistical checks, whose results the manual reports."""
