"""What a program may call. Importing these modules fills the interpreter's registry."""
