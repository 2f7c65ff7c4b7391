"""`paper` and `streaming`: an online learner, and a running mean that undoes its bias."""
