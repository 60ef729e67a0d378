"""The program's own code: does it exist and compile, and what does it import?"""
