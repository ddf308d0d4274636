"""One module for each area of lab/bench."""
