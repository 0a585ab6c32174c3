"""From arrays to launches: views, argument packing and the two launchers."""
