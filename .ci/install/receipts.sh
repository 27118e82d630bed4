# The test that a sync ends before a request leaves reads the system calls.
debian strace
