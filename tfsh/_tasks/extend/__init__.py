"""What reaches beyond the model: devices, plugins, files, clusters and other builds of the library."""
