"""The kinds of branch. Each builds on `models.branch`, and only `registry` imports them."""
