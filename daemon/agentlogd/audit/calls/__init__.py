"""Reading the logged calls, working out what their commands do, and counting them."""
