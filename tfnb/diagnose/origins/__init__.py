"""Where a bad step went wrong. `blame` follows the data through its ops, and `wording` tells the user."""
