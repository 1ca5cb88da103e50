"""What jaxlr asks of the machine: its cores, memory, files and terminal."""
