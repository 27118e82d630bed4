debian curl iproute2
