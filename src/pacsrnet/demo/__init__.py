"""`pacsrnet demo`: the web page."""
