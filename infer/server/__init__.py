"""`cap serve`: a run behind HTTP, with a route of its own, OpenAI's chat route and a page."""
