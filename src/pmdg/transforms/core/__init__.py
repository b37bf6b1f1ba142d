"""What the transforms share: running the two stages, random draws, chains of operations and fractals."""
