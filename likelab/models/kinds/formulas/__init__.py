"""What a regression is made of: its formula, the columns and the response that it gives, and the families."""
