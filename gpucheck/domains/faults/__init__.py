"""What `debug` found inside a program."""
