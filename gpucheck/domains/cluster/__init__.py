"""What takes more than one node: who answers, what differs, and traffic between them."""
