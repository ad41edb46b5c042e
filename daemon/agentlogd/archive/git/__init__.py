"""The git clone: running git in it, reaching its remote, making it, and recovering it."""
