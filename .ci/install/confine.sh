# What the tests of confinement, the egress node and the Debian package run.
debian util-linux iproute2 nftables systemd dpkg passwd
command -v javac >/dev/null || debian default-jdk-headless
