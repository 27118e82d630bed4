# What the tests of confinement, the egress node and the Debian package run.
debian util-linux iproute2 nftables default-jdk-headless systemd apparmor
