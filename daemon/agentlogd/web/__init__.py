"""The history in a browser. Pages only present what the query functions return.

`server` listens, `guards` decides who gets in, `app` leads to the `pages`, and `rendering` fills
in their templates.
"""
