"""The review dashboard. `views` holds the pages; the modules beside it know nothing of Dash. None imports torch."""
