"""What a variable may hold while a function is traced: constants, numbers, views of storages, lists and choices."""
