"""Jobs whose rows are divided among several processes.

Few modules import this one, and tests/test_architecture.py lists them. The others work on
summaries that already cover the rows of every process.
"""
