"""Lucas-Kanade, between frames and between views, and dense flow."""
