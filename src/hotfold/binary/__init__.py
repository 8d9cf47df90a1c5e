"""The binary optimizer. Data flows one way: read, recover, count, run passes, emit, link, verify, write."""
