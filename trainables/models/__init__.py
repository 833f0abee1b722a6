"""Networks: building them, finding their layers, freezing them and cutting them."""
