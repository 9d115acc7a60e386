"""How soon a network's score map settles, and what its layers and exits are worth."""
