# The fleet's tests start their own database and load balancer.
debian postgresql haproxy
