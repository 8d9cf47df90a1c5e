"""Reading and writing what a file stores. Nothing here decodes an instruction."""
