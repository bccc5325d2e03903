"""The pages. Each view has a layout, and a `register` function that adds its callbacks."""
