# Strict X.509 verifiers for the interception CA.
debian openssl python3
