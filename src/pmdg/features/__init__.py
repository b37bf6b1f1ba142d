"""A frozen backbone's features of images and of their pseudo-domains, and what is fitted to them."""
