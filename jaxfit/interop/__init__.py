"""Other libraries' tables, cubes and tensors. Each library is imported only when it is used."""
