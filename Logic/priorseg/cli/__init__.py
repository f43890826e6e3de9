"""The command line. It only parses, calls the library and prints."""
