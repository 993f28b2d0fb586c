"""What each runtime needs to run a Graph, and where in a board's memory it goes."""
