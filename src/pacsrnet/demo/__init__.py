"""`pacsrnet demo`: the editor, a static page on a small local server."""
