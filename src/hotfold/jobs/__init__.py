"""The public functions of the binary optimizer: paths in, files and plain results out. Import them from `hotfold`."""
