"""Tables, progress bars and the HTML report."""
